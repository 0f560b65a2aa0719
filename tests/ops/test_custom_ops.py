import pytest
import torch

from pcgraph.ops import custom_ops
from pcgraph.ops.backends import PRIMITIVES


def leaf(*shape):
    return torch.randn(*shape, requires_grad=True)


def arguments():
    ptr, edge_ptr, source = torch.tensor([0, 4, 9]), torch.arange(10) * 2, torch.randint(9, (18,))
    x = torch.randn(9, 5)
    return {
        "search": (x, x, ptr, ptr, 3, float("inf"), True),
        "farthest_points": (x, ptr, torch.tensor([0, 2, 5]), torch.tensor([0, 1]), 5),
        "linear": (leaf(9, 5), leaf(7, 5), leaf(7), True),
        "activated_linear": (leaf(9, 5), leaf(5), leaf(5), 0.2, leaf(7, 5), leaf(7), True),
        "edge_linear": (leaf(9, 5), leaf(9, 5), edge_ptr, source, 0.2, leaf(7, 5), leaf(7), True),
        "covariance": (leaf(9, 5),),
        "linear_max": (leaf(9, 5), leaf(7, 5), ptr),
        "activate": (leaf(9, 5), leaf(5), leaf(5), 0.2),
        "pool": (leaf(9, 5), leaf(5), leaf(5), 0.2, ptr),
        "edge_max": (leaf(9, 5), leaf(9, 5), edge_ptr, source, True),
        "edge_activate": (leaf(9, 5), leaf(9, 5), edge_ptr, source, 0.2, False),
        "weighted_gather": (leaf(9, 5), leaf(18), edge_ptr, source),
        "squared_lengths": (leaf(9, 5), leaf(9, 5), edge_ptr, source),
    }


@pytest.mark.parametrize("name", sorted(PRIMITIVES["numba"]))
def test_opcheck(name):
    assert hasattr(custom_ops, name)
    results = torch.library.opcheck(
        getattr(torch.ops.pcgraph, name).default, ("numba", *arguments()[name])
    )
    assert set(results.values()) == {"SUCCESS"}
