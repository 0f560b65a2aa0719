"""Which files of a folder are clouds or meshes."""

import json
import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pcgraph.errors import listing
from pcgraph.io.formats import SUFFIXES, suffix_of
from pcgraph.io.gltf import buffer_files

_PROSE = re.compile(
    r"(read_?me|licen[cs]e|copying|notes?|changelog|labels|classes|metadata)\.(txt|csv)"
)
_CLUTTER = ("thumbs.db", "desktop.ini")


class Listing(NamedTuple):
    """What is below a folder.

    Attributes:
        names: The clouds and meshes, as paths from it with `/` between their parts. Their order
            does not depend on the disk's. They are strings because a set may have millions.
        others: How many other files there are of each suffix or, for notes, of each name.
    """

    names: list[str]
    others: Counter[str]

    @property
    def notes(self) -> list[str]:
        """A line that counts the other files, if there are any."""
        counts = [f"{count:,} {kind}" for kind, count in self.others.most_common()]
        return [f"Not read, as they are no clouds or meshes: {listing(counts)}"] if counts else []


def is_hidden(name: str) -> bool:
    """What file managers and editors leave behind."""
    return name.startswith((".", "~$", "__MACOSX", "@eaDir")) or name.lower() in _CLUTTER


def companions(path: str | Path) -> list[Path]:
    """The files that a `.gltf` keeps its buffers in. Other formats have none."""
    if suffix_of(str(path)) == ".gltf":
        with suppress(Exception):  # reading it will name the cause
            names = buffer_files(json.loads(Path(path).read_bytes())).values()
            return [Path(path).parent / name for name in names]
    return []


def list_folder(folder: Path) -> Listing:
    """Links to folders are followed, and runs and studies are passed over."""
    found, others, seen = [], Counter[str](), set()
    buffers: set[Path] = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        if "run.json" in names or "study.json" in names:  # our own tables are no scans
            folders.clear()
            continue
        folders[:] = sorted(
            f for f in folders if not is_hidden(f) and Path(parent, f).resolve() not in seen
        )
        buffers.update(path for name in names for path in companions(f"{parent}/{name}"))
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in names:
            if is_hidden(name) or (buffers and Path(parent, name) in buffers):
                continue
            if _PROSE.fullmatch(name.lower()):
                others[name] += 1
            elif (suffix := suffix_of(name)) in SUFFIXES:
                found.append(prefix + name)
            else:
                others[suffix or "with no suffix"] += 1
    found.sort(key=lambda name: name.replace("/", "\0"))  # folder by folder
    return Listing(found, others)
