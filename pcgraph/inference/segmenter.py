"""A trained run that labels each point of files and arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pcgraph.errors import InputError, did_you_mean, listing
from pcgraph.inference.predictor import Input, Predictor, list_files
from pcgraph.inference.voting import voted_logits
from pcgraph.io.cloud import Cloud, from_data, to_data
from pcgraph.io.columns import ColumnNames, Columns
from pcgraph.io.formats import naming, read_cloud, suffix_of
from pcgraph.io.labels import NO_LABEL, is_sidecar
from pcgraph.io.unnamed import from_array
from pcgraph.io.writing import Labels, write_labelled
from pcgraph.progress import SILENT, Progress
from pcgraph.tasks.labelling import Labeller
from pcgraph.tasks.segmentation import PointLabels, Segmentation
from pcgraph.transforms import CloudBatch


class Segmenter(Predictor):
    """What `load` returns for a run of `--task segment`."""

    task: Segmentation

    def predict(
        self,
        source: Input,
        up: str | None = None,
        columns: ColumnNames = None,
        votes: int = 1,
        category: str | None = None,
    ) -> PointLabels:
        """Label each point of one cloud, or each vertex of a mesh.

        Args:
            source: A file, a `[points, 3 or more]` array or tensor, or a `Data` with `pos`.
            up: Its up axis. By default, as in training.
            columns: Names or maps its columns, as in `pcgraph.io.read`. By default, as in training.
            votes: Averages the probabilities of this many copies, scaled or turned as in training.
            category: For a run on ShapeNetPart, the kind of shape.

        Returns:
            `labels` and `confidence`, with an entry for each point of the input, and `classes`.
        """
        kind, labeller = self.category_number(category), self.labeller(votes)
        if isinstance(source, str | Path):
            with naming(path := Path(source)):
                axis = up or self.run.up_axis(suffix_of(path.name))
                values, rows, finite = self._prepared(
                    read_cloud(path, self._reading(columns)), axis, columns
                )
        else:
            if isinstance(source, Data):
                cloud = from_data(source, self.preparation.attributes)
            else:
                array = (
                    source.numpy(force=True) if isinstance(source, Tensor) else np.asarray(source)
                )
                cloud = from_array(array, self._reading(columns))
            values, rows, finite = self._prepared(cloud, up or self.run.up_axis(""), columns)

        (labelled,) = labeller([values], kind)
        del values
        shares, classes = (tensor.numpy() for tensor in labelled.best())
        codes = np.array(self.scheme.written_codes, np.int32)
        labels, confidence = (
            np.full(len(finite), NO_LABEL, np.int32),
            np.zeros(len(finite), np.float32),
        )
        places = finite if rows is None else np.flatnonzero(finite)[rows]
        labels[places], confidence[places] = codes[classes], shares
        return PointLabels(labels, confidence, dict(zip(codes.tolist(), self.classes, strict=True)))

    def _reading(self, columns: ColumnNames) -> Columns:
        return replace(self.columns(columns), features=self.preparation.attributes)

    def _prepared(
        self, cloud: Cloud, up: str, columns: ColumnNames
    ) -> tuple[np.ndarray, Any, np.ndarray]:
        """The values, their rows among the finite points if reordered, and those points."""
        data = to_data(replace(cloud, face=None), self._reading(columns))
        prepared, is_whole = self.preparation(data, up), len(data.pos) == len(cloud.pos)
        self.check_width(prepared.values, "It")
        finite = np.ones(len(cloud.pos), bool) if is_whole else np.isfinite(cloud.pos).all(1)
        return prepared.values, prepared.rows, finite

    def category_number(self, category: str | None) -> Tensor | None:
        """`[1]`, for a run on parts. One that knows a single category needs no name."""
        known = self.settings.categories or ()
        if category is None:
            if len(known) > 1:
                raise InputError(
                    f"This run labels parts. Pass the shape's --category: {listing(known, 40)}."
                )
            return torch.zeros(1, dtype=torch.int64) if known else None
        if category.lower() not in (names := [name.lower() for name in known]):
            hint = did_you_mean(category, known) if known else "It was trained without any."
            raise InputError(f"The run has no category {category!r}. {hint}")
        return torch.tensor([names.index(category.lower())])

    def labeller(self, votes: int = 1) -> Labeller:
        """What runs the model over prepared clouds."""
        if votes < 1:
            raise InputError(f"Expected at least 1 vote, got {votes}.")

        def voted(batch: CloudBatch) -> Tensor:
            return voted_logits(self.network, self.settings, lambda: [batch], votes)[0]

        return self.task.labeller(self.network, voted if votes > 1 else None)

    def label_files(
        self,
        inputs: Sequence[str | Path],
        out: str | Path | None = None,
        progress: Progress = SILENT,
        **options: Any,
    ) -> Iterator[tuple[Path, PointLabels] | InputError]:
        """Each file's name and labels or, if it cannot be labelled, the error.

        Args:
            inputs: Files, and folders and archives to search.
            out: A folder in which to write each file again with its labels, under its own name or
                its path below its input. Nothing that exists is overwritten.
            progress: Hears how far the work is.
            **options: For `predict`.
        """
        self.category_number(options.get("category"))  # a mistake in these is no fault of each file
        reading = self._reading(options.get("columns"))
        places, errors = list_files(inputs, progress)
        named = dict.fromkeys(map(Path, inputs))
        roots = [root for root in named if root not in places]
        targets: dict[Path, Path] = {}
        for name, (path, number) in places.items():
            below = next(
                (name.relative_to(r) for r in roots if name.is_relative_to(r)), Path(name.name)
            )
            if number is not None:
                errors += [
                    InputError(f"{path}: It holds several clouds. Score it with eval --data.")
                ] * (number == 0)
            elif name in named or not is_sidecar(below.as_posix()):
                targets[name] = Path(out or "") / below
        if out is not None:
            _check_targets(targets, Path(out))
        yield from errors
        for done, (name, target) in enumerate(targets.items(), 1):
            try:
                found = self.predict(path := places[name][0], **options)
                if out is not None:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    write_labelled(path, target, Labels(found.labels, found.confidence, reading))
                yield name, found
            except InputError as error:
                yield InputError(str(error).replace(str(path), str(name)))
            progress.advance("Labelling", done, len(targets), f"{done:,}/{len(targets):,} files")

    def predict_files(
        self, inputs: Sequence[str | Path], *_: Any, **options: Any
    ) -> tuple[dict[Path, Any], list[InputError]]:
        """All of `label_files` at once: each file's labels, and the errors."""
        found = list(self.label_files(inputs, **options))
        return dict(f for f in found if isinstance(f, tuple)), [
            f for f in found if isinstance(f, InputError)
        ]


def _check_targets(targets: dict[Path, Path], out: Path) -> None:
    """Before any work, so that a clash loses neither time nor a file."""
    if out.exists() and not out.is_dir():
        raise InputError(f"--out: expected a folder, but {out} is a file.")
    sources: dict[str, Path] = {}
    for name, target in targets.items():
        if (other := sources.setdefault(str(target).casefold(), name)) != name:
            raise InputError(
                f"{other} and {name} would both be written to {target}. Label them apart."
            )
        for path in (target, target.with_name(f"{target.name}.labels")):
            if path.exists():
                raise InputError(f"{path} exists, and is never overwritten. Choose another --out.")
