"""A study's cells, checked, and the run folder of each cell and seed."""

import re
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from pcgraph.config.settings import Settings
from pcgraph.errors import InputError
from pcgraph.progress import Progress
from pcgraph.runs import folder as run_folder
from pcgraph.runs.folder import RECORD
from pcgraph.study.design import Comparison, Study
from pcgraph.training.data import data_key, prepare_data
from pcgraph.training.defaults import resolve
from pcgraph.training.devices import choose_device

FORMAT = 1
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
    if not (out / PLAN).is_file():
        raise InputError(f"{out} is not a study: it has no {PLAN}.")
    try:
        return Plan(**run_folder.read_versioned(out / PLAN, FORMAT))
    except ValidationError as error:
        raise InputError(f"{out / PLAN} is damaged: {error.errors()[0]['loc']}") from None


def make_plan(study: Study, out: Path, progress: Progress) -> Plan:
    """Check every cell against its data and device. Segments that `out` has already are kept."""
    earlier = []
    if (out / PLAN).exists():
        plan = read_plan(out)
        earlier = plan.cells
        for cell in earlier:  # a setting may be newer than the study
            cell.settings = resolve(Settings.of(cell.settings)).given()
        study = plan.study.extended(study, [cell.settings for cell in earlier])
    elif (out / RECORD).exists():
        raise InputError(f"{out} holds a single run. Choose another --out.")
    else:
        run_folder.require_unused(out)

    def identity(settings: Settings) -> str:
        """Where a run is trained does not make it another run, unless that is what varies."""
        varied = any("device" in change for change in changes.values())
        return settings.model_dump_json(exclude=None if varied else {"device"})

    changes, checked_data = study.cells(), set()
    folders = {
        identity(Settings.of(cell.settings | {"seed": seed})): folder
        for cell in earlier
        for seed, folder in cell.runs.items()
    }
    cells: list[Cell] = []
    for name, change in changes.items():
        try:
            settings = resolve(Settings.of(study.base | change), progress)
            choose_device(settings.device, settings.backend)
            if (key := (data_key(settings), settings.val)) not in checked_data:
                prepare_data(settings, progress)
                checked_data.add(key)
        except InputError as error:
            raise InputError(f"In the cell {name}: {error}") from None
        runs = {}
        for seed in study.seeds:
            wanted = identity(settings.model_copy(update={"seed": seed}))
            if wanted not in folders:
                folders[wanted] = _new_folder(name, seed, out, set(folders.values()))
            runs[seed] = folders[wanted]
        # A factor's level may be the base itself.
        if not (study.design == "one-at-a-time" and cells and runs == cells[0].runs):
            cells.append(Cell(name=name, settings=settings.given(), runs=runs))
    planned = {folder for cell in cells for folder in cell.runs.values()}
    if lost := [cell.name for cell in earlier if not planned >= set(cell.runs.values())]:
        raise InputError(
            f"That would drop the cell {lost[0]} from the study. Give a new factor the value "
            "that its runs had too, or choose another --out."
        )
    kept = {cell.name: changes[cell.name] for cell in cells}
    return Plan(study=study, cells=cells, comparisons=study.comparisons(kept))


def _new_folder(name: str, seed: int, out: Path, taken: set[str]) -> str:
    stem = re.sub(r"[^a-z0-9.]+", "-", name.lower())[-80:].strip("-.") or "cell"
    names = (f"{stem}{f'-{n}' if n > 1 else ''}-seed{seed}" for n in count(1))
    return next(folder for folder in names if folder not in taken and not (out / folder).exists())
