import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from pcgraph.ops.numba_backend import launch, simd

TESTS = Path(__file__).parents[1]


@pytest.fixture(params=["torch's pool", "a pool of its own"])
def two_threads(request, monkeypatch):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    if request.param == "a pool of its own":
        monkeypatch.setattr(launch, "_openmp_parallel", lambda: None)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("two_threads")
def test_a_large_launch_runs_on_every_thread_and_passes_errors_on():
    meeting = threading.Barrier(2, timeout=20)

    def failing(counter):
        if meeting.wait() == 0:
            raise ZeroDivisionError

    failing.overloads = ["compiled"]
    with pytest.raises(ZeroDivisionError):
        launch.launch(failing, 1e9)


@pytest.mark.usefixtures("two_threads")
def test_threads_give_the_result_of_one():
    from pcgraph.nn import knn_graph

    x, batch = torch.randn(4000, 16), torch.arange(4000) // 500
    threaded = knn_graph(x, 8, batch)
    torch.set_num_threads(1)
    assert torch.equal(threaded, knn_graph(x, 8, batch))


def test_a_damaged_kernel_cache_costs_only_a_compilation(tmp_path, monkeypatch):
    def add_one(values):
        values[0] += 1

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    values = np.zeros(1)
    for damage in (b"", b"nonsense", None):
        launch.kernel(add_one)(values)
        (index,) = tmp_path.rglob("*.nbi")
        if damage is not None:
            index.write_bytes(damage)
    cached = launch.kernel(add_one)
    cached(values)
    assert values[0] == 4 and sum(cached.stats.cache_hits.values()) == 1


@pytest.mark.slow
def test_the_vector_width_that_this_cpu_lacks(tmp_path):
    """LLVM lowers vectors of any width, so the other width's code runs here too."""
    other = {256: 64, 64: 256}[simd.VECTOR_BYTES]
    chosen = "numba and not compile and not export"
    script = f"""
import sys, pytest
from unittest.mock import patch
from numba.core.codegen import JITCPUCodegen
features = "+avx512f" if {other} == 256 else "+avx2"
with patch.object(JITCPUCodegen, "magic_tuple", lambda self: ("", "", features)):
    from pcgraph.ops.numba_backend import simd
assert simd.VECTOR_BYTES == {other}
sys.exit(pytest.main(["-qx", "-k", {chosen!r}, "nn/test_graphs.py", "nn/test_edge_conv.py",
    "nn/test_shared_mlp.py"]))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=TESTS, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()[-2000:]


def test_a_kernel_is_compiled_again_when_any_helpers_file_changes(tmp_path, monkeypatch):
    def add_one(values):
        values[0] += 1

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(launch, "__file__", str(tmp_path / "launch.py"))
    monkeypatch.setattr(launch, "_sources_hash", launch._sources_hash.__wrapped__)
    hits = []
    for source in ("first", "first", "edited"):
        (tmp_path / "simd.py").write_text(source)
        (kernel := launch.kernel(add_one))(np.zeros(1))
        hits.append(sum(kernel.stats.cache_hits.values()))
    assert hits == [0, 1, 0]


@pytest.mark.parametrize("own_pool", [False, True])
@pytest.mark.usefixtures("three_threads")
def test_launches_of_any_size_make_no_new_threads(own_pool, monkeypatch):
    if own_pool:
        monkeypatch.setattr(launch, "_openmp_parallel", lambda: None)
    seen = set()

    def note_thread(counter, meeting):
        seen.add(threading.get_native_id())
        meeting.wait()

    note_thread.overloads = ["compiled"]
    for threads in [3, 2] * 5:
        launch.launch(note_thread, threads * 1e5, threading.Barrier(threads, timeout=20))
    assert len(seen) == 3
