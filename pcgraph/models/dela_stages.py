"""DeLA's backbone: positions are encoded once a stage, so that its other layers are cheap."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcgraph.models.base import Level
from pcgraph.models.blocks import Blocks, fraction_of, norm_at, per_layer
from pcgraph.nn import Clouds, PointNetConv, SharedMLP, downsample, grid_sample
from pcgraph.nn.max_relative import max_relative
from pcgraph.ops.graph import Graph
from pcgraph.ops.search import nearest


class Propagation(nn.Module):
    """`norm(max_j y_j - y_i)`, where `y` is a linear map of `x`."""

    def __init__(self, inputs: int, outputs: int, scale: float, backend: str | None) -> None:
        super().__init__()
        self.linear = SharedMLP(nn.Linear(inputs, outputs, bias=False), backend=backend)
        self.norm = norm_at(outputs, scale)

    def forward(self, x: Tensor, graph: Graph, kept: Tensor | None = None) -> Tensor:
        y = self.linear(x)
        own = y if kept is None else y.index_select(0, kept)
        return self.norm(max_relative(y, own, graph, self.linear.backend))


class Stage(nn.Module):
    """A position code, and residual steps: an MLP, and another after every second propagation."""

    def __init__(
        self,
        blocks: Blocks,
        inputs: int,
        width: int,
        code: int,
        drop_paths: Sequence[float],
        is_first: bool,
        backend: str | None,
    ) -> None:
        """The first stage's code sees its `inputs`. A later stage carries them over."""
        super().__init__()

        def shared(*layers: nn.Module) -> SharedMLP:
            return SharedMLP(nn.Sequential(*layers), backend=backend)

        def linear(inputs: int, outputs: int) -> nn.Linear:
            return nn.Linear(inputs, outputs, bias=False)

        def mlp(scale: float) -> SharedMLP:
            hidden = nn.Linear(width, 2 * width), blocks.activation()
            return shared(*hidden, linear(2 * width, width), norm_at(width, scale))

        half, quarter = fraction_of(code, 2), fraction_of(code, 4)
        *hidden, last = (inputs + 3, half, code, width) if is_first else (3, quarter, half, code)
        on_edges = blocks.mlp(hidden, bias=False).append(linear(hidden[-1], last))
        after = (
            norm_at(width, 0.8) if is_first else shared(linear(code, width), norm_at(width, 0.2))
        )
        self.code = PointNetConv(on_edges, after, add_self_loops=False, backend=backend)
        if not is_first:
            self.carry = shared(linear(inputs, width), norm_at(width, 0.3))
            self.widen = Propagation(inputs, width, 0.3, backend)

        steps: list[tuple[nn.Module, float]] = [(mlp(0.2), drop_paths[0] if drop_paths else 0)]
        for depth, rate in enumerate(drop_paths):
            steps.append((Propagation(width, width, 0, backend), rate))
            steps += [(mlp(0), rate)] if depth % 2 else []
        self.steps = nn.ModuleList(step for step, _ in steps)
        self.drop_paths = nn.ModuleList(nn.Dropout(rate) for _, rate in steps)

    def forward(self, x: Tensor, graph: Graph, clouds: Clouds) -> Tensor:
        """The residual steps. Drop-path skips a step for a whole cloud."""
        for step, drop in zip(self.steps, self.drop_paths, strict=True):
            change = step(x, graph) if isinstance(step, Propagation) else step(x)
            if self.training and drop.p:
                x = torch.addcmul(x, change, drop(x.new_ones(clouds.count, 1))[clouds.batch])
            else:
                x = x + change
        return x


class Backbone(nn.Module):
    """The stages, and the side loss that keeps geometry in their features.

    The arguments are `DeLA`'s. With a `grid`, stages thin on ever coarser ones.
    """

    side_weight: Tensor

    def __init__(
        self,
        blocks: Blocks,
        inputs: int,
        k: int,
        widths: Sequence[int],
        depths: Sequence[int],
        strides: Sequence[int],
        code_width: int,
        drop_path: float,
        side_loss: float,
        backend: str | None,
        grid: float = 0,
    ) -> None:
        super().__init__()
        self.k, self.strides, self.grid, self.backend = k, strides, grid, backend
        depths = per_layer("depths", depths, [4] * len(widths))
        rates = iter(drop_path * n / max(sum(depths) - 1, 1) for n in range(sum(depths)))
        self.stages = nn.ModuleList()
        for width, depth in zip(widths, depths, strict=True):
            drop_paths, is_first = [next(rates) for _ in range(depth)], not self.stages
            self.stages.append(
                Stage(blocks, inputs, width, code_width, drop_paths, is_first, backend)
            )
            inputs = width
        self.offset_heads = nn.ModuleList(
            SharedMLP(
                blocks.layer(width, 32, bias=False).append(nn.Linear(32, 3, bias=False)),
                backend=backend,
            )
            for width in (widths if side_loss else ())
        )
        self.side_loss = side_loss
        self.register_buffer("side_weight", torch.tensor(float(side_loss)), persistent=False)

    def begin_epoch(self, done: float) -> None:
        self.side_weight.fill_(self.side_loss * 0.003**done)

    def forward(self, x: Tensor, pos: Tensor, clouds: Clouds) -> tuple[list[Level], Tensor]:
        """Each stage's level, and the side loss."""
        levels, loss = [], pos.new_zeros(())
        graph: Graph | None = None
        stage: Stage
        for depth, stage in enumerate(self.stages):  # type: ignore[assignment]
            finer, of_finer, finer_graph = pos, clouds, graph
            kept, clouds = self._thinned(pos, clouds, depth)
            pos = pos.index_select(0, kept)
            graph = nearest(pos, clouds, self.k, backend=self.backend)
            if finer_graph is not None:
                widened = stage.widen(x, finer_graph.into(kept), kept)
                x = stage.carry(x.index_select(0, kept)) + widened + stage.code(None, pos, graph)
            elif self.strides[0] > 1:
                from_all = nearest(finer, of_finer, self.k, (pos, clouds), backend=self.backend)
                x = stage.code(x, (finer, pos), from_all)
            else:
                x = stage.code(x, pos, graph)
            x = stage(x, graph, clouds)
            levels.append(Level(x, pos, clouds))
            if self.training and self.side_loss:
                loss = loss + _offset_loss(self.offset_heads[depth], x, pos, graph)
        return levels, loss * self.side_weight

    def _thinned(self, pos: Tensor, clouds: Clouds, depth: int) -> tuple[Tensor, Clouds]:
        if not (self.grid and depth):
            return downsample(pos, self.strides[depth], clouds, backend=self.backend)
        # On a surface, cells that are twice as wide leave a quarter.
        size = self.grid * math.prod(self.strides[: depth + 1]) ** 0.5
        return grid_sample(pos, size, clouds, backend=self.backend)[:2]


def _offset_loss(head: nn.Module, x: Tensor, pos: Tensor, graph: Graph) -> Tensor:
    """How badly `x_j - x_i` tells the offset of a random neighbour `j`, in units of its spread."""
    sizes = graph.segments.sizes
    others = graph.source[graph.segments.ptr[:-1] + torch.randint_like(sizes, 1 << 30) % sizes]
    offsets = pos[others] - pos
    told = head(x.index_select(0, others) - x)
    return F.mse_loss(told.to(pos.dtype), offsets / offsets.std().clamp(min=1e-12))
