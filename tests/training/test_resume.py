import errno
import os
import random
import signal
import subprocess
import sys
import time

import pytest
import torch

import pcgraph
from pcgraph.errors import InputError
from pcgraph.inference.predictor import read_weights
from pcgraph.runs import folder as run_folder
from pcgraph.runs.folder import Run
from samples import as_options, tiny, write_release


def assert_same_result(run, expected):
    torch.testing.assert_close(read_weights(run), read_weights(expected), rtol=0, atol=0)
    assert run.metrics["test"] == expected.metrics["test"]


def epochs_done(path):
    return (
        (path / "history.csv").read_text().count("\n") - 1 if (path / "history.csv").exists() else 0
    )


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
def test_a_full_disk_at_every_write(tmp_path, scans, monkeypatch, optimizer):
    monkeypatch.setattr(
        "pcgraph.reporting.plots.save_figure", lambda figure, path: None
    )  # for speed
    settings = tiny(data=str(scans), refit=True, epochs=3, optimizer=optimizer)
    expected = pcgraph.train(settings, tmp_path / "unbroken")
    for write in range(2, 6 + 2 * (3 + expected.metrics["epoch"])):
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            fill_disk_at(patch, write)
            pcgraph.train(settings, tmp_path / str(write))
        assert_same_result(pcgraph.resume(tmp_path / str(write)), expected)


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        fill_disk_at(patch, 5)
        pcgraph.train(tiny(data=str(write_release(tmp_path / "data"))), tmp_path / "run")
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
