import json
from collections.abc import Sequence
from typing import Annotated

import pytest
import torch
from pydantic import Field

import pcgraph
from pcgraph.config.options import options_of
from pcgraph.config.plugins import load_plugin
from pcgraph.config.registry import MODELS, TASKS, Entry
from pcgraph.datasets import layouts
from pcgraph.datasets.sources.files import FileSource, LabelledFile
from pcgraph.errors import InputError
from pcgraph.runs.folder import Run
from pcgraph.tasks.classification import Classification
from samples import PLUGIN, TINY, as_options, same_weights, tiny, write_scans

pytestmark = pytest.mark.usefixtures("registries")


def test_options_are_typed_by_annotation_or_default():
    def build(
        classes,
        depth: Annotated[int, Field(ge=1)] = 2,
        gain=1,
        sizes: Sequence[int] | None = None,
        rates=(0.5,),
        on=False,
        name="a",
        act=torch.tanh,
        **rest,
    ): ...

    options = options_of(build, 1, "")
    given = {"depth": "3", "gain": "0.5", "sizes": "4,5", "rates": "1", "on": "true", "name": "7"}
    parsed = {name: option.parse(name, given[name]) for name, option in options.items()}
    assert repr([*parsed.values()]) == "[3, 0.5, (4, 5), (1.0,), True, '7']"
    with pytest.raises(InputError, match=r"--depth: .*greater than or equal to 1"):
        options["depth"].parse("depth", "0")


def test_a_plugins_model_works_with_every_command(cli, scans):
    plugin = f"--plugin={PLUGIN}"
    assert "--ending max|mean" in cli("train", "--plugin", PLUGIN, "-h")
    options = "--model=voxels", f"--data={scans}", "--points=32", "--epochs=1", "--device=cpu"
    assert "--ending" in cli("train", *options, "--ending=sum", status=1)
    assert "dgcnn has no --channels" in cli("train", "--channels=3", status=1)
    cli(plugin, "train", *options, "--channels=6", "--resolution=5", "--flip", "--out=run")
    model, settings = pcgraph.load("run").model, Run("run").settings
    assert (model.head.in_features, model.flip, settings.resolution) == (6, True, 5)
    assert json.loads(cli("eval", "run", plugin, "--json"))["test"] == Run("run").metrics["test"]
    assert "pole" in cli("predict", "run", scans / "pole", plugin)
    cli("show", scans, "--run=run", plugin)
    cli("export", "run", "model.pt2", plugin)
    cli("train", "--init=run", f"--data={scans}", "--epochs=1", "--optimizer=muon", plugin)


def test_opening_a_run_runs_no_code(cli, scans):
    options = f"--data={scans}", "--points=32", "--epochs=1", "--device=cpu"
    cli("train", f"--plugin={PLUGIN}", "--model=voxels", "--channels=3", *options, "--out=run")
    del MODELS["voxels"]
    assert Run("run").settings.options["channels"] == 3
    assert "--plugin" in cli("predict", "run", scans, status=1) and "voxels" not in MODELS


def test_a_loss_and_an_augmentation_take_effect_with_their_options(cli, scans):
    def trained(name, **changes):
        cli("train", f"--plugin={PLUGIN}", *as_options(data=scans, out=name, **changes))
        return Run(name)

    plain = trained("plain", loss="ce", augment="none")
    assert same_weights(plain, trained("a", loss="focal", gamma=0, augment="none"))
    assert not same_weights(plain, trained("b", loss="focal", augment="none"))
    assert not same_weights(
        trained("c", augment="thin_out", kept_share=2), trained("d", augment="thin_out")
    )


@pytest.mark.slow
def test_a_study_varies_a_plugins_options(cli, scans):
    base = "--model=voxels", f"--data={scans}", "--points=32", "--epochs=1", "--augment=thin_out"
    vary = "--vary=channels=2,3", "--vary=loss=ce,focal", "--gamma=1", "--seeds=1", "--device=cpu"
    cli("study", "run", f"--plugin={PLUGIN}", *base, *vary, "--out=study")
    del MODELS["voxels"]
    cells = pcgraph.write_report("study").finished
    assert [cell.mean("parameters") for cell in cells] == [39, 39, 57, 57]


def test_mistakes_in_a_loss_or_an_augmentation_are_named(tmp_path, scans):
    pcgraph.register_loss("mean_only", torch.nn.CrossEntropyLoss())
    assert pcgraph.train(tiny(data=scans, loss="mean_only"), tmp_path / "a").finished
    with pytest.raises(InputError, match="a loss for each cloud"):
        pcgraph.train(tiny(data=scans, loss="mean_only", balance="weigh"), tmp_path / "b")
    pcgraph.register_augmentation("bare", lambda batch: batch.pos)
    with pytest.raises(InputError, match="bare to return a CloudBatch"):
        pcgraph.train(tiny(data=scans, augment="bare"), tmp_path / "b")
    with pytest.raises(InputError, match="built in"):
        pcgraph.register_loss("ce", print)


def test_a_task_is_one_class_and_one_entry(cli, scans, tmp_path, monkeypatch):
    class Likelihood(Classification):
        """Has no score called accuracy, so nothing above it can lean on that name."""

        score, scores = "likelihood", {"likelihood": "mean likelihood"}

        def summary(self, outcomes):
            likelihood = outcomes[:, 3].neg().exp().mean().item()
            return {"likelihood": likelihood, "loss": 1 - likelihood, "clouds": len(outcomes)}

        interval = staticmethod(lambda summary, score: (0.0, 1.0))
        confusions_table = staticmethod(lambda summaries: [["nothing"]])
        headline = Classification.__base__.headline

        def breakdown_table(self, summary):
            return [["clouds"], [summary["clouds"]]]

        def plot(self, summary, title, folder): ...

    TASKS["likely"] = Entry(Likelihood)
    for by_task in (MODELS["dgcnn"].builders, MODELS["dgcnn"].taken):
        monkeypatch.setitem(by_task, "likely", by_task["classify"])
    monkeypatch.setattr(
        "pcgraph.study.running.run_locally", lambda jobs, _: ((job, job()) for job in jobs)
    )
    options = as_options(data=scans, task="likely")
    printed = cli("study", "run", *options, "--vary=k=3,4", "--seeds=1", "--out=s", "--corruptions")
    printed += cli("eval", "s/k-3-seed0", "--corruptions", "--votes=2")
    for name in ("report.html", "scores.csv", "k-3-seed0/history.csv"):
        printed += (tmp_path / "s" / name).read_text()
    assert "val_likelihood" in printed and "accuracy" not in printed.lower()


def test_a_layout_is_one_function_and_one_entry(tmp_path, monkeypatch):
    def find_prefixed(path):
        files = [LabelledFile(f.name, f.name.split("-")[0]) for f in sorted(path.glob("*-*.xyz"))]
        return FileSource(path, files, "files named by class") if files else None

    monkeypatch.setattr(layouts, "LAYOUTS", [find_prefixed, *layouts.LAYOUTS])
    data = write_scans(tmp_path / "data", "{name}-{number}.xyz")
    run = pcgraph.train(pcgraph.Settings(**TINY, data=data), tmp_path / "run")
    assert run.record.classes == ["ball", "floor", "pole"]


def test_options_that_clash_are_unused_or_are_missing_are_refused(cli, scans):
    load_plugin(PLUGIN)
    for register, function in (
        (pcgraph.register_loss, lambda logits, y, k=2: None),
        (pcgraph.register_loss, lambda logits, y, channels=2: None),
        (pcgraph.register_augmentation, lambda batch, gamma=2: None),
    ):
        with pytest.raises(InputError, match="Rename it"):
            register("other", function)
    assert "not in use" in cli("train", "--gamma=3", status=1)
    assert "not in use" in cli("study", "run", "--vary=gamma=1,3", status=1)
    pcgraph.register_loss("needy", lambda logits, y, margin: None)
    assert "needy needs --margin" in cli("train", "--loss=needy", status=1)

    cli("train", *as_options(data=scans, loss="focal", out="run"))
    cli("train", "--config=run/settings.toml", "--loss=ce", "--out=plain")
    assert (Run("run").settings.gamma, Run("plain").settings.gamma) == (2, None)
