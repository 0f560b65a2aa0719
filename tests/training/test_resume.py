import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

import pcgraph
from pcgraph.errors import InputError
from pcgraph.runs import folder as run_folder
from pcgraph.runs.folder import Run
from pcgraph.runs.weights import read_weights
from samples import Notes, StopAfter, as_options, tiny, write_release


def assert_same_result(run, expected):
    torch.testing.assert_close(read_weights(run), read_weights(expected), rtol=0, atol=0)
    assert run.metrics["test"] == expected.metrics["test"]


def epochs_done(path):
    return (
        (path / "history.csv").read_text().count("\n") - 1 if (path / "history.csv").exists() else 0
    )


@pytest.mark.slow
def test_real_kills_at_seeded_moments(tmp_path, scans):
    options, path, pick = (
        {"data": str(scans), "epochs": 60, "sampling": "varied", "optimizer": "muon"},
        tmp_path / "run",
        random.Random(0),
    )
    arguments = [*as_options(**options), f"--out={path}"]
    for stop in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        target = epochs_done(path) + pick.randint(1, 4)
        with subprocess.Popen(
            [sys.executable, "-m", "pcgraph_cli", "train", *arguments],
            # A shell's background job ignores SIGINT, and so would its children.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            while epochs_done(path) < target and process.poll() is None:
                time.sleep(0.002)
            time.sleep(pick.uniform(0, 0.03))
            process.send_signal(stop)
        assert process.returncode != 0 and epochs_done(path) >= target and not Run(path).finished
        arguments = [f"--resume={path}"]
    assert_same_result(pcgraph.resume(path), pcgraph.train(tiny(**options), tmp_path / "unbroken"))


def fill_disk_at(monkeypatch, write):
    writes = iter(range(1, 1000))

    def fsync(_):
        if next(writes) >= write:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.slow
def test_a_full_disk_at_every_write(tmp_path, scans, monkeypatch, optimizer):
    monkeypatch.setattr(
        "pcgraph.reporting.plots.save_figure", lambda figure, path: None
    )  # for speed
    settings = tiny(data=str(scans), refit=True, epochs=3, optimizer=optimizer)
    expected = pcgraph.train(settings, tmp_path / "unbroken")
    for write in range(2, 8 + 2 * (3 + expected.metrics["epoch"])):
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            fill_disk_at(patch, write)
            pcgraph.train(settings, tmp_path / str(write))
        assert_same_result(pcgraph.resume(tmp_path / str(write)), expected)


@pytest.fixture
def stopped(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        pcgraph.train(tiny(data=write_release(tmp_path / "data")), tmp_path / "run", StopAfter(1))
    return tmp_path / "run"


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:-4] + b"flip", lambda b: b""])
def test_a_damaged_checkpoint_gets_a_clear_error(stopped, damage):
    checkpoint = stopped / "checkpoint.safetensors"
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    with pytest.raises(InputError, match=r"checkpoint\.safetensors is damaged"):
        pcgraph.resume(stopped)


def test_other_data_is_refused(tmp_path, stopped):
    write_release(tmp_path / "data", train=34)
    with pytest.raises(InputError, match="not what"):
        pcgraph.resume(stopped)


def test_two_writers_are_refused(stopped):
    with run_folder.locked(stopped), pytest.raises(InputError, match="Another process"):
        pcgraph.resume(stopped)
    assert pcgraph.resume(stopped).finished


def test_a_refit_that_is_stopped_keeps_the_tuned_weights(tmp_path, scans):
    tuned = pcgraph.train(tiny(data=scans, seed=1, epochs=8), tmp_path / "tuned")
    assert tuned.metrics["epoch"] > 1
    with pytest.raises(KeyboardInterrupt):
        pcgraph.train(
            tiny(data=scans, seed=1, epochs=8, refit=True), tmp_path / "refit", StopAfter(9)
        )
    with pytest.warns(match="has not finished.*before its refit"):
        found = pcgraph.load(tmp_path / "refit").model.state_dict()
    torch.testing.assert_close(found, read_weights(tuned), rtol=0, atol=0)


def test_a_history_that_is_held_open_does_not_stop_the_run(tmp_path, scans, monkeypatch):
    replace, notes = os.replace, Notes()

    def as_on_windows(source, target):
        if os.path.basename(target) == "history.csv" and os.path.exists(target):  # noqa: PTH110, PTH119
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    run = pcgraph.train(tiny(data=scans, epochs=3), tmp_path / "run", notes)
    assert run.finished and "history-complete.csv" in notes.text
    assert (run.path / "history-complete.csv").read_text().count("\n") == 4


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("metrics.json", lambda text: "{}", "metrics.json is damaged"),
        ("run.json", lambda text: text.replace('"embedding": 16', '"embedding": 9'), "do not fit"),
        ("run.json", lambda text: text.replace('"pole"', '"pole", "more"'), "do not fit"),
        ("run.json", lambda text: text.replace('"points"', '"dots"'), "no setting points"),
        ("run.json", lambda text: '{"format": 2}', "run.json is damaged"),
    ],
)
def test_a_damaged_run_is_one_line(cli, scan_run, tmp_path, name, change, message):
    path = shutil.copytree(scan_run.path, tmp_path / "run")
    (path / name).write_text(change((path / name).read_text()))
    command = ("train", "--resume") if name == "metrics.json" else ("eval",)
    (line,) = cli(*command, path, status=1).splitlines()
    assert message in line
