"""For each primitive, calls of it on awkward sizes, and one of a real size to time."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcgraph.ops import reductions, search
from pcgraph.ops.clouds import Clouds
from pcgraph.ops.graph import Graph

# From a back end's name to all of a call's results and gradients.
Trial = Callable[[str], list[Tensor]]
_SLOPE = 0.25


class Size(NamedTuple):
    """Each cloud's points, the channels, the neighbours, and the type of the values."""

    clouds: list[int]
    channels: int
    k: int
    dtype: torch.dtype = torch.float32


def awkward_sizes(device: torch.device) -> Iterator[Size]:
    """Empty, tiny and uneven clouds, and widths that fill no vector or tile."""
    yield Size([1, 0, 67, 2500, 7, 333], 3, 20)
    yield Size([129, 2, 1031], 33, 40)
    yield Size([64, 515], 128, 20, torch.bfloat16 if device.type == "cuda" else torch.float32)


def real_size(device: torch.device) -> Size:
    """A layer of DGCNN. Two cores get a smaller batch."""
    return Size([1024] * (4 if device.type == "cpu" else 32), 128, 20)


class Inputs:
    """Values are small multiples of a power of two, so that most results have no rounding."""

    def __init__(self, size: Size, device: torch.device) -> None:
        self.size, self.device, self.rows = size, device, sum(size.clouds)
        self.generator = torch.Generator().manual_seed(0)
        self.clouds = Clouds.from_sizes(size.clouds, device)

    def integers(self, end: int, *shape: int) -> Tensor:
        return torch.randint(end, shape, generator=self.generator).to(self.device)

    def values(self, *shape: int, exact: bool = False) -> Tensor:
        values = (self.integers(17, *shape) - 8) / 8
        return values.to(torch.float32 if exact else self.size.dtype).requires_grad_()

    def features(self) -> Tensor:
        return self.values(self.rows, self.size.channels)

    def distinct(self) -> Tensor:
        """No column has a tie, whose gradient the back ends may place differently."""
        shifts = self.integers(self.rows, self.size.channels)
        order = torch.randperm(self.rows, generator=self.generator).to(self.device)
        return ((order[:, None] + shifts) % self.rows / 1024 - 0.5).requires_grad_()

    def affine(self) -> tuple[Tensor, Tensor]:
        """A scale that is never zero, and a shift."""
        scale, shift = (self.values(self.size.channels, exact=True) for _ in range(2))
        return (scale.detach() + 1 / 16).requires_grad_(), shift

    def map(self) -> tuple[Tensor, Tensor]:
        outputs = 8 * self.size.channels
        return self.values(outputs, self.size.channels), self.values(outputs)

    def graph(self) -> Graph:
        """Point 0 is a hub, and the last two hear no one."""
        source, target = self.integers(self.rows - 2, 2, self.rows * self.size.k)
        source[:200] = 0
        return Graph.from_edges(source, target, self.rows, self.rows)


def _flat(result: Any) -> list[Tensor]:
    if isinstance(result, tuple):
        return [tensor for part in result for tensor in _flat(part)]
    return [] if result is None else [result]


def _both_ways(function: Callable[..., Any], *arguments: Any) -> Trial:
    leaves = [a for a in arguments if isinstance(a, Tensor) and a.requires_grad]
    weights: dict[torch.Size, Tensor] = {}

    def trial(backend: str) -> list[Tensor]:
        outputs = _flat(function(*arguments, backend))
        for output in outputs:
            if output.shape not in weights:
                steps = torch.arange(output.numel(), device=output.device).view(output.shape)
                weights[output.shape] = (steps % 7 - 2) / 4
        grads = [weights[output.shape].to(output.dtype) for output in outputs]
        return [*outputs, *torch.autograd.grad(outputs, leaves, grads)]

    return trial


def _search(inputs: Inputs) -> list[Trial]:
    x, clouds, k = inputs.features().detach().float(), inputs.clouds, inputs.size.k

    def nearest(backend: str) -> list[Tensor]:
        """Ties may go either way, so the edges are compared by their lengths."""
        graph = search.nearest(x, clouds, k, backend=backend)
        if clouds.equal:
            return []  # it is being timed
        squares = reductions.squared_lengths(x, x, graph, "torch")
        return [graph.segments.ptr, clouds.batch[graph.source], (64 * squares).long()]

    def within(backend: str) -> list[Tensor]:
        radius = ((int(40 * x.size(1)) + 0.5) / 64) ** 0.5  # no point is just this far
        graph = search.within(x, clouds, radius, k, backend=backend)
        return [graph.segments.ptr, graph.source]

    return [nearest, within]


def _farthest_points(inputs: Inputs) -> list[Trial]:
    x, clouds = inputs.values(inputs.rows, 3), inputs.clouds
    return [lambda backend: [search.thin(x, clouds, clouds.thinned(4), backend)]]


def _edge_activate(inputs: Inputs) -> list[Trial]:
    arguments = inputs.features(), inputs.features(), inputs.graph(), _SLOPE
    return [_both_ways(f, *arguments) for f in (reductions.edge_sum, reductions.edge_values)]


def _one(function: Any, arguments: Callable[[Inputs], tuple[Any, ...]]) -> Any:
    return lambda inputs: [_both_ways(function, *arguments(inputs))]


# The first trial of each is the one that is timed.
TRIALS: dict[str, Callable[[Inputs], list[Trial]]] = {
    "search": _search,
    "farthest_points": _farthest_points,
    "linear": _one(reductions.linear, lambda i: (i.features(), *i.map(), True)),
    "activate": _one(reductions.activate, lambda i: (i.features(), *i.affine(), _SLOPE)),
    "pool": _one(
        reductions.pool, lambda i: (i.distinct(), *i.affine(), _SLOPE, i.clouds.segments, True)
    ),
    "edge_max": _one(reductions.edge_max, lambda i: (i.distinct(), i.distinct(), i.graph(), True)),
    "edge_activate": _edge_activate,
}
