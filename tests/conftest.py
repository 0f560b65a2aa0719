import os
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import pcgraph
from pcgraph.config import plugins, registry
from pcgraph_cli.app import run

HAS_CLUSTER, HAS_TRITON = (find_spec(name) is not None for name in ("torch_cluster", "triton"))

# Each back end with its own reductions, and the device that it is tested on.
BACKENDS = ["numba-cpu", "torch-cpu"]
if torch.cuda.is_available():
    BACKENDS += ["torch-cuda", *["triton-cuda"] * HAS_TRITON]
elif HAS_TRITON:
    os.environ["TRITON_INTERPRET"] = "1"
    BACKENDS.append(pytest.param("triton-cpu", marks=pytest.mark.interpreter))


def pytest_configure(config):
    if getattr(config.option, "numprocesses", None):  # the workers share the cores
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["PCGRAPH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def registries():
    """Forgets what a test registers."""
    yield
    plugins._loaded.clear()
    for entries in registry.REGISTRIES.values():
        for name in entries.keys() - entries.built_in:
            del entries[name]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in `tmp_path`, and returns its output or, if it is to fail, its errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        found, printed = run(list(map(str, arguments))), capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    return call


def on_its_device(choice):
    name, device = choice.split("-")
    if choice == "triton-cpu":  # the interpreter's time goes by the number of programs
        from pcgraph.ops.triton_backend import candidates, neighbors

        neighbors._QUERIES, candidates._DIRECT_TILE = 128, candidates._PRODUCT_TILE
    with torch.device(device) if device == "cuda" else nullcontext():
        yield name


@pytest.fixture(params=BACKENDS)
def backend(request):
    yield from on_its_device(request.param)


@pytest.fixture(params=[*BACKENDS, *["torch_cluster-cpu"] * HAS_CLUSTER])
def search_backend(request):
    yield from on_its_device(request.param)


@pytest.fixture(scope="session")
def real_data():
    if "PCGRAPH_TEST_DATA" not in os.environ:
        pytest.skip("PCGRAPH_TEST_DATA is not set")
    return Path(os.environ["PCGRAPH_TEST_DATA"])


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    from samples import (
        write_scans,
    )  # not above: it may load Triton, which must see its switch first

    return write_scans(tmp_path_factory.mktemp("scans"))


@pytest.fixture(scope="session")
def scan_run(scans, tmp_path_factory):
    """A finished run that tells the scans apart."""
    from samples import tiny

    settings = tiny(data=str(scans), epochs=30, dropout=0, select="final")
    return pcgraph.train(settings, tmp_path_factory.mktemp("runs") / "scans")


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)
