"""What every model that labels points has in common."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from pcgraph.errors import InputError
from pcgraph.models.base import PointClassifier
from pcgraph.models.blocks import Blocks
from pcgraph.nn import Clouds, SharedMLP


class PointSegmenter(PointClassifier):
    """Called as `model(pos, batch, x, category)` or `model(data)`, it returns `[points, classes]`.

    A subclass sets `head` and defines `encode_points`.

    Args:
        num_classes: The number of logits.
        features: The width of `x`.
        categories: For parts, the number of kinds of shape. `category` is then `[clouds]`.
    """

    task = "segment"
    # Whether a point's logits depend only on what is near it, so that a tile may have any size.
    is_local = False

    def __init__(self, num_classes: int, features: int = 0, categories: int = 0) -> None:
        super().__init__(num_classes, features)
        self.categories = categories

    def encode_points(self, points: Tensor, clouds: Clouds, code: Tensor) -> tuple[Tensor, Tensor]:
        """From `[points, 3 + features]` and the one-hot `[clouds, categories]`: `[points, width]`
        for the head, and a penalty `[]`."""
        raise NotImplementedError(f"{type(self).__name__} must define 'encode_points'.")

    def forward(
        self,
        pos: Tensor | Data,
        batch: Tensor | Clouds | None = None,
        x: Tensor | None = None,
        category: Tensor | None = None,
    ) -> Tensor:
        return self.forward_head(self.forward_features(pos, batch, x, category))

    def forward_features(
        self,
        pos: Tensor | Data,
        batch: Tensor | Clouds | None = None,
        x: Tensor | None = None,
        category: Tensor | None = None,
    ) -> Tensor:
        """Each point's embedding, `[points, width]`, from `forward`'s arguments."""
        points, clouds = self._inputs(pos, batch, x)
        category = getattr(pos, "category", category)
        code = points.new_zeros(clouds.count, 0)
        if self.categories:
            if category is None:
                raise InputError("This model labels parts, so it needs each cloud's 'category'.")
            code = category[:, None] == torch.arange(self.categories, device=category.device)
        return self._recorded(*self.encode_points(points, clouds, code.to(points.dtype)))


class WithContext(nn.Module):
    """A hidden layer on `[context, x]`. The context's share is computed once for each cloud."""

    def __init__(
        self, blocks: Blocks, context: int, inputs: int, outputs: int, backend: str | None
    ) -> None:
        super().__init__()
        self.of_cloud = nn.Linear(context, outputs, bias=not blocks.batch_norm)
        self.of_point = SharedMLP(nn.Linear(inputs, outputs, bias=False), backend=backend)
        self.finish = blocks.norm_and_activation(outputs)

    def forward(self, context: Tensor, x: Tensor, clouds: Clouds) -> Tensor:
        return self.finish(self.of_point(x) + F.embedding(clouds.batch, self.of_cloud(context)))


def point_head(
    blocks: Blocks,
    widths: Sequence[int],
    classes: int,
    dropouts: Sequence[float],
    backend: str | None,
    bias: bool = True,
) -> nn.Sequential:
    """A dropout after each of `widths`, hidden layers between them, and a plain linear map."""
    head = nn.Sequential()
    for depth, (width, rate) in enumerate(zip(widths, dropouts, strict=True)):
        is_last = depth + 1 == len(widths)
        layer = (
            nn.Linear(width, classes, bias)
            if is_last
            else blocks.layer(width, widths[depth + 1], bias)
        )
        head.extend([nn.Dropout(rate), SharedMLP(layer, backend=backend)])
    return head
