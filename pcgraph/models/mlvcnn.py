"""After MLVCNN (Jiang et al., 2019), from the paper's description."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from pcgraph.errors import InputError
from pcgraph.models.base import Batches
from pcgraph.models.blocks import Blocks
from pcgraph.models.grids import GridClassifier
from pcgraph.models.view_encoders import SmallEncoder, TimmEncoder

LOOPS = 3


class LoopNorm(nn.Module):
    """Normalises half of the channels over each loop of `views` images, and the rest by batch."""

    def __init__(self, channels: int, views: int) -> None:
        super().__init__()
        if channels < 2:
            raise InputError("Expected 'widths' of at least 2, to share between two norms.")
        self.views, self.halves = views, [channels // 2, channels - channels // 2]
        self.by_loop = nn.GroupNorm(self.halves[0], self.halves[0])
        self.by_batch = nn.BatchNorm2d(self.halves[1])

    def forward(self, images: Tensor) -> Tensor:
        first, second = images.movedim(1, -1).split(self.halves, -1)  # channels stay last
        # A loop's views, one below another, are one tall image.
        tall = first.reshape(-1, self.views * first.size(1), *first.shape[2:]).contiguous()
        first = self.by_loop(tall.movedim(-1, 1)).movedim(1, -1).reshape(first.shape)
        second = self.by_batch(second.contiguous().movedim(-1, 1)).movedim(1, -1)
        return torch.cat([first, second], -1).movedim(-1, 1)


class MLVCNN(GridClassifier):
    """Three loops of views at right angles. An LSTM reads each, and their maxima are joined.

    It takes `[clouds, views, 1 + features, height, width]`, loop by loop.

    Args:
        num_classes: The number of logits.
        views: Their number in all three loops.
        resolution: The pixels along a side of each.
        encoder: The name of a timm model, in place of `widths` and `depths`. `pretrain` loads its
            weights, and it keeps its own norms.
        widths: Those of the small encoder's levels.
        depths: The residual convolutions of each of the first levels. Later ones have three.
        embedding: The width of the LSTM.
        head: The classifier's hidden widths.
        act: The activation, by name or as a module.
        negative_slope: The slope of `"leaky_relu"`.
        dropout: After each of the head's hidden layers.
        features: The channels of a view, less one.
    """

    def __init__(
        self,
        num_classes: int,
        views: int = 24,
        resolution: int = 128,
        *,
        encoder: str | None = None,
        widths: Sequence[int] = (16, 32, 64, 128),
        depths: Sequence[int] = (),
        embedding: int = 256,
        head: Sequence[int] = (256,),
        act: str | nn.Module = "relu",
        negative_slope: float = 0.2,
        dropout: float = 0.3,
        features: int = 0,
    ) -> None:
        super().__init__(num_classes, features, (views, 1 + features, resolution, resolution))
        if views % LOOPS:
            raise InputError(f"Expected 'views' to make {LOOPS} equal loops, got {views}.")
        blocks = Blocks(act, negative_slope, batch_norm=True)
        norm = partial(LoopNorm, views=views // LOOPS)
        self.encoder = (
            TimmEncoder(str(encoder), 1 + features, resolution)
            if encoder not in (None, "none")
            else SmallEncoder(blocks, 1 + features, resolution, widths, depths, norm)
        )
        self.lstm = nn.LSTMCell(self.encoder.width, embedding)
        self.head = blocks.head([LOOPS * embedding, *head], num_classes, dropout)

    def encode_grids(self, grids: Tensor) -> Tensor:
        loops = self.encoder(grids).unflatten(1, (LOOPS, -1)).flatten(0, 1)
        state, outputs = None, []
        for view in loops.unbind(1):
            state = self.lstm(view, state)
            outputs.append(state[0])
        return torch.stack(outputs).amax(0).unflatten(0, (-1, LOOPS)).flatten(1)

    def pretrain(self, batches: Batches) -> None:
        self.encoder.load_pretrained()
