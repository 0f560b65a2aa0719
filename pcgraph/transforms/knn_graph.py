"""PyG's `KNNGraph` transform on pcgraph's search."""

from collections.abc import Sequence

from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import to_undirected

from pcgraph.errors import InputError
from pcgraph.nn import knn_graph


class KNNGraph(BaseTransform):
    """Sets `edge_index` to the k-NN graph of `pos`, and clears `edge_attr`.

    Args:
        k: The number of neighbours.
        loop: Whether a point is the first of its own `k`.
        force_undirected: Whether to add each edge's reverse.
        flow: `"source_to_target"` puts the neighbours in row 0, `"target_to_source"` in row 1.
        cosine: Whether to use cosine distance.
        num_workers: Unused: the search runs on `torch.get_num_threads()` threads.
        columns: The columns of `pos` that the search uses. By default, all.
        backend: The back end. By default, the best for the device.

    Shapes:
        `data.pos` is `[points, channels]`, and `edge_index` becomes `[2, edges]`.
    """

    def __init__(
        self,
        k: int = 6,
        loop: bool = False,
        force_undirected: bool = False,
        flow: str = "source_to_target",
        cosine: bool = False,
        num_workers: int = 1,
        *,
        columns: slice | Sequence[int] | None = None,
        backend: str | None = None,
    ) -> None:
        self.k, self.loop, self.force_undirected = k, loop, force_undirected
        self.flow, self.cosine, self.columns, self.backend = flow, cosine, columns, backend

    def forward(self, data: Data) -> Data:
        if data.pos is None:
            raise InputError("KNNGraph needs 'data.pos', and this Data has none.")
        pos = data.pos if self.columns is None else data.pos[:, self.columns]
        edges = knn_graph(
            pos, self.k, data.batch, self.loop, self.flow, self.cosine, backend=self.backend
        )
        data.edge_index = (
            to_undirected(edges, num_nodes=len(pos)) if self.force_undirected else edges
        )
        data.edge_attr = None
        return data

    def __repr__(self) -> str:
        return f"KNNGraph(k={self.k})"
