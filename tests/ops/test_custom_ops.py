import pytest
import torch

from pcgraph.ops import custom_ops


def leaf(*shape):
    return torch.randn(*shape, requires_grad=True)


def arguments():
    ptr, edge_ptr, source = torch.tensor([0, 4, 9]), torch.arange(10) * 2, torch.randint(9, (18,))
    x = torch.randn(9, 5)
    return {
        "search": (x, x, ptr, ptr, 3, float("inf"), True),
        "farthest_points": (x, ptr, torch.tensor([0, 2, 5]), torch.tensor([0, 1]), 5),
        "linear": (leaf(9, 5), leaf(7, 5), leaf(7), True),
        "covariance": (leaf(9, 5),),
        "linear_max": (leaf(9, 5), leaf(7, 5), ptr),
        "activate": (leaf(9, 5), leaf(5), leaf(5), 0.2),
        "pool": (leaf(9, 5), leaf(5), leaf(5), 0.2, ptr),
        "edge_max": (leaf(9, 5), leaf(9, 5), edge_ptr, source, True),
        "edge_activate": (leaf(9, 5), leaf(9, 5), edge_ptr, source, 0.2, False),
    }


@pytest.mark.parametrize("name", arguments())
def test_opcheck(name):
    results = torch.library.opcheck(getattr(custom_ops, name), ("numba", *arguments()[name]))
    assert set(results.values()) == {"SUCCESS"}
