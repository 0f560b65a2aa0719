"""What can be told of data from its name alone."""

from pathlib import Path

from pcgraph.errors import InputError

NAMED_DATA = ("shapes", "modelnet10", "modelnet40")
# Clouds that were passed from Python are named by this prefix and a hash of their content.
FROM_PYTHON = "python:"

GLTF = (".glb", ".gltf")
MODELNET10 = "bathtub bed chair desk dresser monitor night_stand sofa table toilet".split()  # noqa: SIM905


def is_path(data: str) -> bool:
    """Whether the setting `data` names a file or a folder."""
    return data not in NAMED_DATA and not data.startswith(FROM_PYTHON)


def absolute(path: str) -> str:
    """A path that means the same from any working folder."""
    return str(Path(path).expanduser().resolve())


def require_data(data: str) -> None:
    """Raise an `InputError` unless `data` is a name or a path that exists."""
    if is_path(data) and not Path(data).expanduser().exists():
        raise InputError(
            f"There is no {data}. Expected a folder, an archive, or {', '.join(NAMED_DATA)}."
        )


def usual_up_axis(suffix: str) -> str:
    """The axis that is up in most files with this lower-case suffix."""
    return "y" if suffix in (*GLTF, ".obj", ".h5", ".hdf5") else "z"
