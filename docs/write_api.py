"""Write docs/api.md from the docstrings.

python docs/write_api.py
"""

import inspect
import re
from pathlib import Path
from typing import Any

import pcgraph
from pcgraph import datasets, files, io, models, nn
from pcgraph.inference.predictor import Predictor
from pcgraph.inference.segmenter import Segmenter
from pcgraph.models import inputs
from pcgraph.runs.folder import Run
from pcgraph.tasks.classification import Prediction

PAGE = Path(__file__).with_name("api.md")


def public(module: Any, leave_out: tuple[str, ...] = ()) -> dict[str, Any]:
    found = {name: getattr(module, name) for name in module.__all__ if name not in leave_out}
    return {f"{module.__name__}.{name}": item for name, item in found.items() if callable(item)}


def sections() -> dict[str, dict[str, Any]]:
    results: list[Any] = [Run, Predictor.predict, Prediction, Segmenter.predict]
    grids = [inputs.as_voxels, inputs.as_signed_voxels, inputs.as_ring, inputs.as_loops]
    return {
        "Training, predicting and studies": public(pcgraph, leave_out=("accelerate",)),
        "Runs and predictions": {item.__qualname__: item for item in results},
        "Data": {"pcgraph.datasets.load": datasets.load, "pcgraph.io.read": io.read},
        "Layers": public(nn),
        "Models": public(models, leave_out=("register",))
        | {f"{inputs.__name__}.{item.__name__}": item for item in grids},
    }


def signature(item: Any) -> str:
    """Without types, which the text gives. Empty for a class that is not made by hand."""
    if item in (pcgraph.Settings, pcgraph.Study, Prediction):
        return ""
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(item).parameters.values()
        if parameter.name != "self"
    ]
    return re.sub(r"<[\w.]+ object at \w+>", "...", str(inspect.Signature(bare)))


def as_markdown(docstring: str) -> str:
    blocks = []
    for block in docstring.split("\n\n"):
        heading, _, body = block.partition("\n")
        if heading == ".. math::":
            block = f"```math\n{inspect.cleandoc(body)}\n```"
        elif heading in ("Args:", "Attributes:"):
            entries = re.findall(r"^    ([\w*]+): (.*(?:\n        .*)*)", body, re.MULTILINE)
            block = "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in entries)
        elif re.fullmatch(r"\w+:", heading):
            block = f"**{heading}** {' '.join(body.split())}"
        blocks.append(block)
    return "\n\n".join(blocks)


def page_text() -> str:
    parts = ["<!-- Written by write_api.py. Edit the docstrings. -->\n# Python API"]
    for heading, items in sections().items():
        parts.append(f"## {heading}")
        for name, item in items.items():
            parts.append(f"### {name}")
            parts += [f"`{item.__name__}{given}`"] if (given := signature(item)) else []
            parts.append(as_markdown(inspect.getdoc(item) or ""))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    files.write(PAGE, page_text())
