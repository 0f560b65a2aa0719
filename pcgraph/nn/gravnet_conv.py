"""GravNet's layer, with PyG's signature and `state_dict` keys."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear

from pcgraph.nn.fused_conv import FusedConv, Points, as_pair
from pcgraph.nn.graphs import Batch
from pcgraph.nn.shared_mlp import run_network
from pcgraph.nn.stages import Path, read_reductions
from pcgraph.ops import reductions as ops
from pcgraph.ops.backends import check_backend, choose_for
from pcgraph.ops.clouds import Clouds
from pcgraph.ops.precision import widened
from pcgraph.ops.search import nearest


class GravNetConv(FusedConv):
    r"""The layer of Qasim et al., "Learning Representations of Irregular Particle-detector ...".

    .. math::
        x'_i = W_1 x_i + W_2 \, [\mathrm{mean}, \max]_{j \in N(i)} \; h_j e^{-10 \|s_i - s_j\|^2}

    Both `s` and `h` are linear maps of `x`, and the neighbours are the nearest in `s`. Only one
    number is stored for each edge.

    Args:
        in_channels: The width of `x`, or -1 to take it from the first call.
        out_channels: The width of the result.
        space_dimensions: The width of `s`.
        propagate_dimensions: The width of `h`.
        k: The number of neighbours, the point itself included.
        num_workers: Unused.
        backend: The back end. By default, the best for the device.
        **kwargs: For `MessagePassing`.

    Shapes:
        `x` is `[points, in_channels]` and `batch` is `[points]` or a `Clouds`. Each may be a pair
        (sources, targets). The result is `[targets, out_channels]`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        space_dimensions: int,
        propagate_dimensions: int,
        k: int,
        num_workers: int | None = None,
        *,
        backend: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr=["mean", "max"], flow="source_to_target", **kwargs)
        self.in_channels, self.out_channels, self.k = in_channels, out_channels, k
        self.backend = check_backend(backend)
        self.lin_s = Linear(in_channels, space_dimensions)
        self.lin_h = Linear(in_channels, propagate_dimensions)
        self.lin_out1 = Linear(in_channels, out_channels, bias=False)
        self.lin_out2 = Linear(2 * propagate_dimensions, out_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for part in self.children():
            part.reset_parameters()

    def message(self, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        return x_j * edge_weight[:, None]

    def path(self) -> Path:
        if reason := self._alteration(GravNetConv):
            return Path("plain", reason)
        if read_reductions(self.aggr_module) != ["mean", "max"]:
            return Path("plain", "the aggregation is not the mean and the maximum")
        return Path("fused", "each neighbour is weighed as it is gathered")

    def forward(self, x: Points, batch: Batch | tuple[Batch, Batch] = None) -> Tensor:
        (source, target), (of_source, of_target) = as_pair(x), as_pair(batch)
        clouds, queries = Clouds.of(source, of_source), None
        features, among = self.lin_h(source), self.lin_s(source)
        if source is not target or of_source is not of_target:
            queries = self.lin_s(target), Clouds.of(target, of_target)
        graph = nearest(among, clouds, self.k, queries, backend=self.backend)

        backend = choose_for("weighted_gather", self.backend, source)
        lengths = ops.squared_lengths(among, queries[0] if queries else among, graph, backend)
        weight = torch.exp(-10 * lengths)
        if self.path().name == "plain":
            size = source.size(0), target.size(0)
            pooled = self.propagate(
                graph.edge_index(), size, x=(features, None), edge_weight=weight
            )
        else:
            peak, summed = ops.weighted_gather(widened(features), weight, graph, True, backend)
            assert peak is not None
            pooled = torch.cat([graph.segments.mean_from_sum(summed), peak], 1)
        own = run_network(self.lin_out1, target, self.backend)
        return own + run_network(self.lin_out2, pooled.to(features.dtype), self.backend)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, k={self.k})"
