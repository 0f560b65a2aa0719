"""What users would run without pcgraph, written as well as they would write it.

The dense code keeps channels last and searches under `no_grad`, which is faster than the DGCNN
authors' own. The models load pcgraph's `state_dict`, so that results can be compared.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.utils import to_dense_batch

from pcgraph.inference.export import quietly
from pcgraph.nn import knn_graph

Search = Callable[[Tensor, int, Tensor], Tensor]


@torch.no_grad()
def dense_knn(x: Tensor, k: int, real: Tensor | None = None) -> Tensor:
    """`[clouds, points, k]` from `[clouds, points, channels]`, of which `real` are not padding."""
    norms = x.square().sum(2)
    if real is not None:
        norms = norms.masked_fill(~real, torch.inf)
    scores = torch.baddbmm(norms[:, None], x, x.transpose(1, 2), alpha=-2)
    return scores.topk(min(k, x.size(1)), largest=False, sorted=False)[1]


def flat_table(table: Tensor) -> Tensor:
    """`dense_knn`'s result as `[all points, k]` indices into all points."""
    clouds, points, _ = table.shape
    return (table + points * torch.arange(clouds, device=table.device)[:, None, None]).flatten(0, 1)


def table_edges(table: Tensor) -> Tensor:
    targets = torch.arange(len(table), device=table.device).repeat_interleave(table.size(1))
    return torch.stack([table.flatten(), targets])


def padded_knn_graph(x: Tensor, k: int, batch: Tensor) -> Tensor:
    """The dense search for clouds of unequal size."""
    padded, real = to_dense_batch(x.detach(), batch)
    table, sizes = dense_knn(padded, k, real)[real], real.sum(1)
    kept = table < sizes[batch, None]
    return table_edges(table + (sizes.cumsum(0) - sizes)[batch, None])[:, kept.flatten()]


def dense_edge_conv(network: nn.Module, x: Tensor, table: Tensor, aggr: str = "max") -> Tensor:
    others = x.index_select(0, table.flatten()).view(*table.shape, -1)
    own = x[:, None].expand_as(others)
    edges = network(torch.cat([own, others - own], 2).flatten(0, 1)).view(*table.shape, -1)
    return edges.max(1)[0] if aggr == "max" else getattr(edges, aggr)(1)


def layer(inputs: int, outputs: int, bias: bool = False, slope: float = 0.2) -> nn.Sequential:
    activation = nn.LeakyReLU(slope, inplace=True) if slope else nn.ReLU(inplace=True)
    return nn.Sequential(nn.Linear(inputs, outputs, bias), nn.BatchNorm1d(outputs), activation)


def holding(network: nn.Module) -> nn.ModuleDict:
    return nn.ModuleDict({"nn": network})


class DenseDGCNN(nn.Module):
    """The paper's formulation, on `[clouds, points, 3]`."""

    def __init__(self, classes: int, k: int = 20) -> None:
        super().__init__()
        self.k = k
        widths = pairwise([3, 64, 64, 128, 256])
        self.convs = nn.ModuleList(pyg.EdgeConv(layer(2 * a, b)) for a, b in widths)
        self.pool = holding(layer(512, 1024))
        self.head = nn.Sequential(
            layer(2048, 512),
            nn.Dropout(),
            layer(512, 256, True),
            nn.Dropout(),
            nn.Linear(256, classes),
        )

    def convolve(self, conv: pyg.EdgeConv, x: Tensor, clouds: int) -> Tensor:
        table = flat_table(dense_knn(x.view(clouds, -1, x.size(1)), self.k))
        return dense_edge_conv(conv.nn, x, table)

    def forward(self, pos: Tensor) -> Tensor:
        outputs = [pos.flatten(0, 1)]
        for conv in self.convs:
            outputs.append(self.convolve(conv, outputs[-1], len(pos)))
        wide = self.pool["nn"](torch.cat(outputs[1:], 1)).view(len(pos), -1, 1024)
        return self.head(torch.cat([wide.max(1)[0], wide.mean(1)], 1))


class PyGDGCNN(DenseDGCNN):
    """The same network on PyG's `EdgeConv`, with the graphs from `search`."""

    def __init__(self, classes: int, k: int, search: Search) -> None:
        super().__init__(classes, k)
        self.search = search

    def convolve(self, conv: pyg.EdgeConv, x: Tensor, clouds: int) -> Tensor:
        batch = torch.arange(len(x), device=x.device) // (len(x) // clouds)
        return conv(x, self.search(x, self.k, batch))


def relu_layers(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(layer(a, b, True, 0) for a, b in pairwise(widths)))


def relu_head(outputs: int, dropout: float) -> nn.Sequential:
    first, second = relu_layers(1024, 512, 256)
    return nn.Sequential(
        first, nn.Dropout(dropout), second, nn.Dropout(dropout), nn.Linear(256, outputs)
    )


def _on_points(holder: nn.ModuleDict, x: Tensor) -> Tensor:
    return holder["nn"](x.flatten(0, 1)).view(*x.shape[:2], -1)


class _DenseTNet(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pool = holding(relu_layers(channels, 64, 128, 1024))
        self.head = relu_head(channels * channels, 0.0)

    def forward(self, x: Tensor) -> Tensor:
        offsets = self.head(_on_points(self.pool, x).max(1)[0]).view(len(x), x.size(2), -1)
        return x @ (offsets + torch.eye(x.size(2), device=x.device))


class DensePointNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.input_tnet, self.mlp = _DenseTNet(3), holding(relu_layers(3, 64, 64))
        self.feature_tnet, self.pool = _DenseTNet(64), holding(relu_layers(64, 64, 128, 1024))
        self.head = relu_head(classes, 0.3)

    def forward(self, pos: Tensor) -> Tensor:
        x = self.feature_tnet(_on_points(self.mlp, self.input_tnet(pos)))
        return self.head(_on_points(self.pool, x).max(1)[0])


class TwoLayerDGCNN(nn.Module):
    """The network of PyG's DGCNN example. `convolve` takes a layer, the points and their batch."""

    def __init__(
        self, make: Callable[[nn.Module], nn.Module], convolve: Callable[..., Tensor]
    ) -> None:
        super().__init__()
        self.first, self.second = make(pyg.MLP([6, 64, 64, 64])), make(pyg.MLP([128, 128]))
        self.widen = nn.Linear(192, 1024)
        self.head = pyg.MLP([1024, 512, 256, 40], dropout=0.5, norm=None)
        self.convolve = convolve

    def forward(self, pos: Tensor, batch: Tensor, pool: Callable[[Tensor], Tensor]) -> Tensor:
        first = self.convolve(self.first, pos, batch)
        second = self.convolve(self.second, first, batch)
        return self.head(pool(self.widen(torch.cat([first, second], 1))))


class PyGGravNet(pyg.MessagePassing):
    """What PyG's `GravNetConv` does, which cannot be built without pyg-lib, on pcgraph's search."""

    def __init__(self, inputs: int, outputs: int, space: int, width: int, k: int) -> None:
        super().__init__(aggr=["mean", "max"])
        self.k, self.lin_s, self.lin_h = k, nn.Linear(inputs, space), nn.Linear(inputs, width)
        self.lin_out1 = nn.Linear(inputs, outputs, bias=False)
        self.lin_out2 = nn.Linear(2 * width, outputs)

    def forward(self, x: Tensor, batch: Tensor) -> Tensor:
        place = self.lin_s(x)
        edges = knn_graph(place, self.k, batch, loop=True)
        weight = torch.exp(-10 * (place[edges[0]] - place[edges[1]]).square().sum(1, keepdim=True))
        pooled = self.propagate(edges, x=self.lin_h(x), weight=weight)
        return self.lin_out1(x) + self.lin_out2(pooled)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return x_j * weight


def in_onnx_runtime(model: nn.Module, example: Tensor) -> Callable[[], list[Tensor]]:
    """A call of `model` on `example`, exported for just that shape."""
    import onnxruntime

    with quietly():
        exported = torch.onnx.export(model.eval(), (example,), dynamo=True, verbose=False)
    assert exported is not None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString(), options)
    inputs = {session.get_inputs()[0].name: example.numpy()}
    return lambda: [torch.from_numpy(session.run(None, inputs)[0])]
