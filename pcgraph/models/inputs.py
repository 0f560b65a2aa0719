"""From a batch to a model's arguments. A model's entry in the registry chooses how."""

from torch import Tensor

from pcgraph.nn import Clouds
from pcgraph.transforms import CloudBatch


def as_points(batch: CloudBatch) -> tuple[Tensor | Clouds | None, ...]:
    """`pos`, the clouds, `[points, features]` with any normals first, and any category."""
    category = [batch["category"]] if "category" in batch else []
    return batch.pos, batch.clouds, batch.features, *category


def with_z_up(batch: CloudBatch) -> tuple[Tensor | Clouds | None, ...]:
    """`as_points`, for weights that were trained elsewhere with z up."""
    return as_points(batch.transformed(batch.pos.new_tensor([[1, 0, 0], [0, 0, 1], [0, -1, 0]])))
