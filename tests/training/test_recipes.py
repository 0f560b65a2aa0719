import pytest
import torch
from torch.testing import assert_close

import pcgraph
from pcgraph.config.checks import check_together
from pcgraph.config.precedence import overridden
from pcgraph.config.recipes import RECIPES, epochs_for
from pcgraph.config.registry import MODELS
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.models import DGCNN
from pcgraph.progress import SILENT
from pcgraph.study.design import Study
from pcgraph.study.plan import make_plan
from pcgraph.training.defaults import resolve
from pcgraph.training.muon import Muon, orthogonalized
from samples import write_scans

FAST = RECIPES["fast"].settings


def resolved(**values):
    settings, _ = resolve(Settings.of(values))
    check_together(settings)
    return settings


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_is_its_settings_and_a_saved_run_needs_no_recipe(name):
    settings, spelt_out = resolved(recipe=name, epochs=5), RECIPES[name].settings | {"epochs": 5}
    assert settings == resolved(**spelt_out) == resolved(**settings.given())
    assert settings.recipe is None


def test_every_model_has_its_own_recipe():
    for name, entry in MODELS.items():
        assert "classify" not in entry.builders or RECIPES[entry.recipe].settings["model"] == name
    assert resolved(model="rscnn").optimizer == "adam"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"k": 7}, {"k": 7, "widths": FAST["widths"]}),
        ({"optimizer": "sgd"}, {"lr": 0.1, "weight_decay": 1e-4}),
        ({"layers": 2}, {"widths": None, "layers": 2, "strides": FAST["strides"][:2]}),
        ({"layers": 3}, {"widths": FAST["widths"]}),
        ({"widths": "8"}, {"layers": 1, "strides": FAST["strides"][:1]}),
        ({"model": "pointnet"}, {"widths": None, "embedding": 1024, "optimizer": "muon"}),
        ({"model": "voxnet", "epochs": 3}, {"resolution": 24, "points": 1024, "epochs": 3}),
        ({"select": "best-val"}, {"val": 0.1}),
        ({"refit": True}, {"select": "best-val", "val": 0.1}),
    ],
    ids=str,
)
def test_options_override_a_recipe(given, expected):
    settings = resolved(recipe="fast", **given)
    assert {key: getattr(settings, key) for key in expected} == expected


def test_a_recipe_overrides_a_saved_run():
    saved = resolved(model="pointnet", seed=5).given()
    assert resolved(**overridden(saved, {"recipe": "fast"})) == resolved(recipe="fast", seed=5)
    saved = resolved(recipe="fast").given()
    assert resolved(**overridden(saved, {"recipe": "dgcnn"})) == resolved(recipe="dgcnn")


def test_fine_tuning_keeps_the_model_and_takes_the_rest_of_a_recipe(scan_run):
    settings = resolved(recipe="fast", init=str(scan_run.path))
    assert (settings.widths, settings.strides, settings.points) == ((8, 8), (), 32)
    assert settings.optimizer == "muon" and settings.lr == resolved(recipe="fast").lr / 10


def test_mistakes():
    with pytest.raises(InputError, match="Expected one of fast, "):
        resolved(recipe="quick")
    for radii in ("none", "50"):
        with pytest.raises(InputError, match="give --radii in the data's units"):
            resolved(model="pointnet2", normalize="center", radii=radii)
    assert resolved(model="rscnn", normalize="center", radii="50,90").radii == (50, 90)
    with pytest.raises(InputError, match="give --radii in the data's units"):
        resolved(model="rscnn", recipe="light", normalize="center")
    assert resolved(model="rscnn", recipe="light", layers=1).radii == (0.25,)
    with pytest.raises(InputError, match="Leave out --compile"):
        resolved(model="ecc", compile=True)
    with pytest.raises(InputError, match="dgcnn has no --radii"):
        resolved(radii=0.5)


@pytest.mark.parametrize("shape", [(20, 8), (8, 20), (1, 5)])
def test_orthogonalizing_keeps_the_singular_vectors(shape):
    matrix = torch.randn(shape, dtype=torch.float64)
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    values = u.T @ orthogonalized(matrix) @ v.T
    assert_close(values, values.diag().diag())
    assert values.diag().min() > 0.65 and values.diag().max() < 1.25
    assert not orthogonalized(0 * matrix).any()


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has Muon from 2.9")
def test_muon_is_torchs_on_the_encoder_and_adamw_elsewhere():
    ours, theirs = (DGCNN(3, widths=(8, 24), embedding=16, head=(8,)) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    matrices = [layer.nn[0].weight for layer in (*theirs.convs, theirs.pool)]
    optimizers = (
        Muon(ours, 0.05, 0.1),
        torch.optim.Muon(matrices, 0.05, 0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([*set(theirs.parameters()) - set(matrices)], 0.05, weight_decay=0.1),
    )
    for _ in range(3):
        for first, second in zip(ours.parameters(), theirs.parameters(), strict=True):
            second.grad = torch.randn_like(second)
            first.grad = second.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours.state_dict(), theirs.state_dict(), atol=3e-3, rtol=0)  # torch's bfloat16


def test_muon_flattens_a_kernel_and_takes_a_closure():
    conv, linear = torch.nn.Conv3d(2, 5, 3, bias=False), torch.nn.Linear(54, 5, bias=False)
    linear.weight.data, x = conv.weight.data.flatten(1).clone(), torch.randn(7, 2, 3, 3, 3)
    for layer, inputs in ((conv, x), (linear, x.flatten(1))):

        def closure(layer=layer, inputs=inputs):
            (loss := layer(inputs).square().sum()).backward()
            return loss

        before = layer(inputs).square().sum()
        assert Muon(layer, 0.05, 0.1).step(closure) == before
    assert_close(conv.weight.flatten(1), linear.weight)


@pytest.mark.parametrize(
    ("named", "scanned"),
    [
        ({}, True),
        ({"epochs": 3, "lr": 0.1, "view_share": 1}, True),
        ({"init": "modelnet40", "dropout": 0.1}, True),
        ({"data": "shapes"}, False),
        ({"model": "dgcnn"}, False),
        ({"k": 10}, False),
        ({"recipe": "fast"}, False),
    ],
)
def test_scans_is_the_default_on_a_users_data(scans, named, scanned):
    assert ("view" in resolved(**{"data": scans} | named).augment) == scanned


def test_scans_sizes_its_epochs_and_needs_no_spare_clouds(tmp_path, monkeypatch):
    assert epochs_for(100) > epochs_for(10_000) > epochs_for(1_000_000) > 1
    monkeypatch.setattr("pcgraph.training.data.epochs_for", lambda clouds: clouds // 2)
    data = write_scans(tmp_path / "data", count=2)
    run = pcgraph.train(pcgraph.Settings(data=data), tmp_path / "run")
    assert run.settings.epochs == 3 and run.metrics["test"]["clouds"] == 3


@pytest.mark.parametrize(
    ("vary", "scanned"), [({"view_share": [0, 1]}, True), ({"lr": [0.1], "k": [5]}, False)]
)
def test_a_studys_cells_share_one_default_recipe(scans, tmp_path, vary, scanned):
    study = Study.of({"base": {"data": str(scans)}, "vary": vary, "design": "one-at-a-time"})
    cells = make_plan(study, tmp_path / "study", SILENT).cells
    assert {"view" in cell.settings["augment"] for cell in cells} == {scanned}
    assert {cell.settings["epochs"] for cell in cells} == {epochs_for(30) if scanned else 250}
