import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

HAS_CLUSTER = find_spec("torch_cluster") is not None


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["numba", "torch"])
def backend(request):
    """Each back end that has its own reductions."""
    return request.param


@pytest.fixture(params=["numba", "torch", *["torch_cluster"] * HAS_CLUSTER])
def search_backend(request):
    return request.param


@pytest.fixture(scope="session")
def real_data():
    if "PCGRAPH_TEST_DATA" not in os.environ:
        pytest.skip("PCGRAPH_TEST_DATA is not set")
    return Path(os.environ["PCGRAPH_TEST_DATA"])


@pytest.fixture
def data_dependent_sizes():
    torch.compiler.reset()
    if torch.__version__ >= "2.10":
        yield
        return
    with torch._dynamo.config.patch(
        capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        yield
