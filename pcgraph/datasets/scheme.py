"""From the codes that label points in files to a model's classes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pcgraph.errors import InputError, did_you_mean, listing

IGNORED = -1
# More distinct codes than this are instances or measurements, not classes.
_MAX_CLASSES = 1000


@dataclass(frozen=True)
class Scheme:
    """Each class's name and codes. A prediction is written with a class's first code.

    A part's name is `category/part`. A point whose code is in no class is ignored.
    """

    codes: dict[str, list[int]]

    @property
    def classes(self) -> list[str]:
        return list(self.codes)

    @property
    def written_codes(self) -> list[int]:
        """The code that a prediction of each class is written with."""
        return [own[0] for own in self.codes.values()]

    def classes_of(self, codes: np.ndarray) -> np.ndarray:
        """Each code's place in `classes`, or `IGNORED`."""
        table = np.full(2 + max(map(max, filter(None, self.codes.values())), default=0), IGNORED)
        for place, own in enumerate(self.codes.values()):
            table[own] = place
        return table[codes.astype(np.int64).clip(-1, len(table) - 1)]

    @staticmethod
    def found(codes: Iterable[int], names: dict[int, str]) -> Scheme:
        """A class for each of `codes`, with its name if it has one."""
        codes = sorted(code for code in codes if code >= 0)
        if len(codes) > _MAX_CLASSES:
            raise InputError(
                f"The labels have {len(codes):,} values, too many for classes. "
                "Name another field with --target."
            )
        return Scheme({names.get(code, str(code)): [code] for code in codes})

    def chosen(self, classes: Sequence[str] | None, ignore: Sequence[str] | None) -> Scheme:
        """After `--classes`, whose items are a class or `name=class+class`, and `--ignore`."""
        codes = dict(self.codes) if classes is None else {}
        for item in classes or ():
            name, merges, members = (part.strip() for part in item.partition("="))
            found = [
                code for m in (members if merges else name).split("+") for code in self._codes(m)
            ]
            codes[name] = codes.get(name, []) + found
        every = [code for own in codes.values() for code in own]
        if twice := sorted({str(code) for code in every if every.count(code) > 1}):
            raise InputError(f"--classes lists a code twice: {listing(twice)}.")
        ignored = {code for item in ignore or () for code in self._codes(item)}
        codes = {name: [code for code in own if code not in ignored] for name, own in codes.items()}
        return Scheme({name: own for name, own in codes.items() if own})

    def _codes(self, name: str) -> list[int]:
        if (name := name.strip()) in self.codes:
            return self.codes[name]
        if name.isdecimal() and len(name) < 8:
            return [int(name)]
        raise InputError(f"The data has no class {name!r}. {did_you_mean(name, self.codes)}")
