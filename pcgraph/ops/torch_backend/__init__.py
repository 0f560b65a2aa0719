"""The back end for any device and for export: stock torch operators only."""

from pcgraph.ops.torch_backend.sampling import farthest_points

__all__ = ["farthest_points"]
