"""A study's cells, checked, and the run folder of each cell and seed."""

import json
import re
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError

from pcgraph.config.checks import check_together
from pcgraph.config.precedence import default_recipe, unused_options
from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.progress import Progress
from pcgraph.runs import folder as run_folder
from pcgraph.runs.folder import RECORD
from pcgraph.runs.migrations import migrate_settings, relocated
from pcgraph.runs.record import Record
from pcgraph.runs.weights import network_for
from pcgraph.study.design import BUILT_IN, Comparison, Study, read_study
from pcgraph.tasks import task_class
from pcgraph.training.data import RunData, check_points, data_key, request_for, split_key
from pcgraph.training.defaults import resolve
from pcgraph.training.devices import choose_device
from pcgraph.training.recording import new_record

FORMAT = 2
PLAN = "study.json"


class Cell(BaseModel):
    """`settings` are resolved, but for the seed. `runs` has each seed's folder."""

    name: str
    settings: dict[str, Any]
    runs: dict[int, str]


class Plan(BaseModel):
    """All that a report needs beside the run folders."""

    format: int = FORMAT
    study: Study
    cells: list[Cell]
    comparisons: list[Comparison]


def read_plan(out: Path) -> Plan:
    """The plan of the study in `out`, as this release would have written it."""
    if not (out / PLAN).is_file():
        raise InputError(f"{out} is not a study: it has no {PLAN}.")
    try:
        plan = Plan(**run_folder.read_versioned(out / PLAN, FORMAT))
    except ValidationError as error:
        raise run_folder.damaged(out / PLAN, error) from None
    study = plan.study
    study.base = migrate_settings(study.base, plan.format)
    for row in (row for row in study.rows if "init" in row):
        row["init"] = relocated(row["init"], plan.format)
    if "init" in study.vary:
        study.vary["init"] = [relocated(run, plan.format) for run in study.vary["init"]]
    for cell in plan.cells:
        cell.settings = migrate_settings(cell.settings, plan.format)
    if original := built_in(study):  # format 1's text named ModelNet40, whatever the data was
        study.about = original.about
    return plan


def built_in(study: Study) -> Study | None:
    """The built-in study that `study` began as, if any."""
    originals = (Study.of(read_study(name)) for name in BUILT_IN if study.protocol)
    return next((original for original in originals if original.title == study.title), None)


def make_plan(study: Study, out: Path, progress: Progress, here: bool = True) -> Plan:
    """Check every cell against its data, and against its device if it is to be trained `here`.

    Runs that `out` has already are kept.
    """
    earlier = []
    if (out / PLAN).exists():
        plan = read_plan(out)
        earlier = plan.cells
        for cell in earlier:  # a setting may be newer than the study
            cell.settings = resolve(Settings.of(cell.settings), choose_recipe=False)[0].given()
        study = plan.study.extended(study, [cell.settings for cell in earlier])
    elif (out / RECORD).exists():
        raise InputError(f"{out} holds a single run. Choose another --out.")
    else:
        run_folder.require_unused(out)
        study = _with_default_recipe(study, progress)

    def identity(settings: Settings) -> str:
        """Where a run is trained does not make it another run, unless that is what varies."""
        varied = any("device" in change for change in changes.values())
        return json.dumps(settings.given() | ({} if varied else {"device": ""}), sort_keys=True)

    changes, checker = study.cells(), _Checker(progress, here)
    # A cell ignores the options of a loss that only other cells use.
    never_used = set.intersection(
        *(unused_options(Settings.of(study.base | change)) for change in changes.values())
    )
    folders = {
        identity(Settings.of(cell.settings | {"seed": seed})): folder
        for cell in earlier
        for seed, folder in cell.runs.items()
    }
    cells: list[Cell] = []
    for name, change in changes.items():
        try:
            given = Settings.of(study.base | change)
            given = given.replace(**dict.fromkeys(unused_options(given) - never_used))
            settings = checker.checked(given)
            if study.corruptions and settings.task == "segment":
                raise InputError("Corruptions are for classifiers.")
            if not any(identity(settings.replace(seed=seed)) in folders for seed in study.seeds):
                check_together(settings)  # a cell that has begun is past refusing
        except InputError as error:
            raise InputError(f"In the cell {name}: {error}") from None
        runs = {}
        for seed in study.seeds:
            wanted = identity(settings.replace(seed=seed))
            if wanted not in folders:
                folders[wanted] = _new_folder(name, seed, out, set(folders.values()))
            runs[seed] = folders[wanted]
        # A factor's level may be the base itself.
        if not (study.design == "one-at-a-time" and cells and runs == cells[0].runs):
            cells.append(Cell(name=name, settings=settings.given(), runs=runs))
    if len({cell.settings["task"] for cell in cells}) > 1:
        raise InputError("The cells of a study must have one task, or their scores would differ.")
    planned = {folder for cell in cells for folder in cell.runs.values()}
    if lost := [cell.name for cell in earlier if not planned >= set(cell.runs.values())]:
        raise InputError(
            f"That would drop the cell {lost[0]} from the study. Give a new factor the value "
            "that its runs had too, or choose another --out."
        )
    kept = {cell.name: changes[cell.name] for cell in cells}
    return Plan(study=study, cells=cells, comparisons=study.comparisons(kept))


def _with_default_recipe(study: Study, progress: Progress) -> Study:
    """One choice for all cells, kept in `base`, so that a factor changes nothing but itself."""
    cells = [study.base | change for change in study.cells().values()]
    with suppress(InputError):  # the cell's own check will report it
        source = resolve(Settings.of(cells[0]), progress)[1]
        named = {name for cell in cells for name in cell}
        if recipe := default_recipe(named, source.any_heading, source.task):
            return study.model_copy(update={"base": study.base | {"recipe": recipe}})
    return study


class _Checker:
    """Finds what would stop a cell's runs. Cells with the same data read it once."""

    def __init__(self, progress: Progress, here: bool) -> None:
        self.progress, self.here = progress, here
        self.records: dict[tuple[Any, ...], tuple[Record, int]] = {}  # with its usual epochs

    def checked(self, given: Settings) -> Settings:
        """The complete settings, with the default points and epochs fitted to the data."""
        settings, source = resolve(given, self.progress, choose_recipe=False)
        fewer_points = given.points is None
        if self.here:
            choose_device(settings.device, settings.backend)
        key = data_key(settings), split_key(settings), settings.val, fewer_points
        if key not in self.records:
            data = RunData.read(source, settings, request_for(settings, self.progress))
            if fewer_points:
                data, settings = data.with_fewer_points(settings)
            task_class(settings)(settings, data.clouds.classes).check(data.clouds)
            check_points(settings, data.clouds)
            self.records[key] = new_record(settings, data, data.split(settings)), data.usual_epochs
        record, usual_epochs = self.records[key]
        epochs = settings.epochs or usual_epochs
        settings = settings.replace(points=record.settings["points"], epochs=epochs)
        with torch.device("meta"):  # which allocates nothing
            network_for(settings, record)
        return settings


def _new_folder(name: str, seed: int, out: Path, taken: set[str]) -> str:
    stem = re.sub(r"[^a-z0-9.]+", "-", name.lower())[-80:].strip("-.") or "cell"
    names = (f"{stem}{f'-{n}' if n > 1 else ''}-seed{seed}" for n in count(1))
    return next(folder for folder in names if folder not in taken and not (out / folder).exists())
