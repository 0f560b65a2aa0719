"""From a batch to a model's arguments. A model's entry in the registry chooses how."""

from torch import Tensor

from pcgraph.nn import Clouds
from pcgraph.transforms import CloudBatch


def as_points(batch: CloudBatch) -> tuple[Tensor, Clouds, Tensor | None]:
    """`pos`, the clouds, and `[points, features]` with any normals first."""
    return batch.pos, batch.clouds, batch.features
