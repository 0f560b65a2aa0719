from pathlib import Path

import pytest
import torch

import pcgraph
from pcgraph.runs.folder import Run
from pcgraph.runs.weights import read_weights
from samples import PLUGIN, as_options, small, tiny, torchrun


@pytest.mark.slow
def test_two_processes_match_one(tmp_path, scans):
    """With dropout, augmentation, unequal clouds and a batch that does not split evenly."""
    options = {"data": str(scans), "batch_size": 7, "optimizer": "sgd", "lr": 0.01}
    printed = torchrun(
        "-m", "pcgraph_cli", "train", *as_options(**options), f"--out={tmp_path / 'two'}"
    )
    one, two = pcgraph.train(tiny(**options), tmp_path / "one"), Run(tmp_path / "two")
    torch.testing.assert_close(read_weights(two), read_weights(one), rtol=1e-3, atol=1e-4)
    assert two.metrics["test"]["confusion"] == one.metrics["test"]["confusion"]
    assert printed.count("Test accuracy") == 1


@pytest.mark.parametrize("model", ["voxnet", "subvolume"])
@pytest.mark.slow
def test_dropout_on_grids_matches_one_process(tmp_path, scans, model):
    settings = small(model, data=str(scans), batch_size=7, optimizer="sgd", epochs=1)
    one = pcgraph.train(settings, tmp_path / "one")
    config = f"--config={one.path / 'settings.toml'}"
    torchrun("-m", "pcgraph_cli", "train", config, f"--out={tmp_path / 'two'}")
    two = Run(tmp_path / "two")
    torch.testing.assert_close(read_weights(two), read_weights(one), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_converted_sync_batch_norm():
    assert torchrun(str(Path(__file__).with_name("sync_batch_norm.py"))).count("agrees") == 2


@pytest.mark.slow
def test_a_voxel_model_cross_validated_on_two_processes_matches_one(
    tmp_path, scans, cli, registries
):
    """With BatchNorm on grids, images and sequences, and with varied sampling."""
    options = [
        f"--plugin={PLUGIN}",
        "--model=voxels",
        f"--data={scans}",
        "--points=32",
        "--folds=2",
    ]
    options += ["--epochs=1", "--batch-size=7", "--lr=0.01", "--sampling=varied", "--device=cpu"]
    torchrun("-m", "pcgraph_cli", "train", *options, f"--out={tmp_path / 'two'}")
    cli("train", *options, "--out=one")
    for name in ("", "fold-2"):
        one, two = (read_weights(Run(tmp_path / run / name)) for run in ("one", "two"))
        torch.testing.assert_close(two, one, rtol=1e-3, atol=1e-4)
