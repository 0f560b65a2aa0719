import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from pcgraph.models import DGCNN
from pcgraph.ops import backends
from pcgraph.ops.backends import CHECKED, CHECKED_PRIMITIVES
from pcgraph.ops.self_check import verdicts
from pcgraph.ops.self_check.trials import TRIALS
from plain import ragged

CPU = torch.device("cpu")
# It does what each primitive's name says, and starts at once, as it needs no torch.
STAND_IN = """
import json, os, sys, time
report, device, backend, *primitives = sys.argv[2:]
print(file=open(sys.argv[1], "a"))
with open(report, "a", buffering=1) as lines:
    assert "unstartable" not in primitives, "no driver"
    print("ready", file=lines)
    for name in primitives:
        time.sleep({"hangs": 100, "leisurely": 0.7}.get(name.rstrip("123"), 0))
        if name == "crashes":
            os._exit(9)
        if name == "greedy":
            raise RuntimeError("CUDA out of memory")
        fault = "it was wrong" if name == "wrong" else None
        print(json.dumps([fault, 3 if name == "slow" else 1, 2]), file=lines)
"""


@pytest.fixture
def children(monkeypatch, tmp_path):
    """Counts the children that have been started."""
    (starts := tmp_path / "starts").touch()
    monkeypatch.setenv("PCGRAPH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(verdicts, "CHILD", [sys.executable, "-c", STAND_IN, str(starts)])
    monkeypatch.setattr(verdicts, "PATIENCE_SECONDS", 2)
    return lambda: len(starts.read_text())


def proven(*primitives, backend="numba"):
    """As a new process would find them."""
    return verdicts.proven_kernels.__wrapped__(CPU, backend, primitives)


def test_every_triton_primitive_has_a_trial():
    assert sorted(TRIALS) == list(CHECKED_PRIMITIVES)


def test_only_kernels_that_agree_and_are_faster_are_used(children, caplog):
    names = "first", "wrong", "slow", "crashes", "hangs", "last"
    assert proven(*names) == proven(*names) == ("first", "last")
    assert children() == 3
    assert "for wrong, crashes, hangs: it was wrong" in caplog.messages[-1]


def test_patience_is_for_each_primitive(children):
    names = "leisurely1", "leisurely2", "leisurely3", "leisurely"
    assert proven(*names) == names


def test_those_that_start_together_check_once(children):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(proven, ["leisurely"] * 4)) == {("leisurely",)}
    assert children() == 1


def test_a_verdict_holds_for_one_card_and_its_versions(children, monkeypatch):
    proven("good")
    monkeypatch.setattr(torch, "__version__", "9.9")
    proven("good")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "another")
    proven("good")
    assert children() == 3


@pytest.mark.parametrize(("name", "why"), [("unstartable", "no driver"), ("greedy", "of memory")])
def test_a_check_that_cannot_run_is_not_kept(children, caplog, name, why):
    assert proven("good", name) == proven("good", name) == ()
    assert children() == 2 and why in caplog.messages[-1] and "\n" not in caplog.messages[-1]


def test_a_damaged_or_unwritable_cache_only_costs_a_check(children, tmp_path, monkeypatch):
    proven("good")
    next(tmp_path.glob("cache/checks/*.json")).write_text('{"good": 1')
    assert proven("good") == ("good",)
    monkeypatch.setenv("PCGRAPH_CACHE", str(tmp_path / "starts"))  # a file
    assert proven("good") == ("good",) and children() == 3


@pytest.mark.skipif(sys.platform == "win32", reason="Triton brings its own compiler there")
@pytest.mark.parametrize("missing", ["a C compiler", "not installed"])
def test_without_triton_or_a_compiler_one_line_says_why(children, monkeypatch, caplog, missing):
    monkeypatch.setattr(verdicts, "find_spec", lambda _: missing != "not installed")
    monkeypatch.setenv("CC", "no-such-compiler")
    assert proven("good", backend="triton") == () and children() == 0
    (line,) = caplog.messages
    assert missing in line and "torch back end" in line


def test_a_named_back_end_is_not_checked(monkeypatch):
    class OnCuda:
        is_cpu, is_cuda, device = False, True, torch.device("cuda", 0)

    asked = []
    monkeypatch.setattr(backends, "proven_kernels", lambda *a: asked.append(a) or ("pool",))
    assert [backends.choose(name, OnCuda) for name in ("torch", "triton")] == ["torch", "triton"]
    assert not asked
    chosen = backends.choose(None, OnCuda)
    found = [backends.settled(name, chosen, OnCuda) for name in ("pool", "search")]
    assert found == ["triton", "torch"]


@pytest.mark.parametrize("start", [0, 1])
def test_a_model_may_mix_proven_kernels_with_torch(backend, monkeypatch, start):
    if backend != "triton":
        pytest.skip("only Triton's kernels are mixed")
    (pos, batch), model = ragged([40, 9], 3, torch.float32), DGCNN(3, 4, widths=[8], embedding=8)
    model.head = torch.nn.Identity()

    def gradients(name):
        monkeypatch.setattr("pcgraph.ops.search.choose", lambda *_: name)
        monkeypatch.setattr(backends, "choose", lambda *_: name)
        return torch.autograd.grad(model(pos, batch).square().sum(), list(model.parameters()))

    monkeypatch.setattr(backends, "proven_kernels", lambda *a: CHECKED_PRIMITIVES[start::2])
    torch.testing.assert_close(gradients(CHECKED), gradients("torch"), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_the_check_finds_each_kind_of_fault(cli, monkeypatch):
    assert "FAULTY" not in cli("check", "--device", "cpu")  # which also compiles the kernels
    child = [sys.executable, str(Path(__file__).with_name("faulty_kernels.py"))]
    monkeypatch.setattr(verdicts, "CHILD", child)
    monkeypatch.setattr(verdicts, "PATIENCE_SECONDS", 25)
    verdict = verdicts.check(CPU, "numba", CHECKED_PRIMITIVES)
    assert [name for name, finding in verdict.items() if finding.wins] == ["search"]
    assert verdict["pool"].fault is None
    for name, words in {
        "activate": "wrong at once",
        "linear": "wrong in one of several runs",
        "edge_max": "crashed",
        "edge_activate": "did not finish",
        "farthest_points": "ZeroDivisionError",
    }.items():
        assert words in verdict[name].fault


def test_the_command_reports_and_fails_on_a_fault(cli, children, monkeypatch):
    monkeypatch.setattr(backends, "CHECKED_PRIMITIVES", ("good",))
    report = json.loads(cli("check", "--device", "cpu", "--json"))
    assert report["torch"] == torch.__version__ and report["kernels"]["good"]["seconds"] == 1
    assert "agrees" in cli("check", "--device", "cpu") and children() == 2
    monkeypatch.setattr(backends, "CHECKED_PRIMITIVES", ("good", "wrong"))
    cli("check", "--device", "cpu", status=1)
