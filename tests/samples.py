"""Small data and settings that the tests make for themselves."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import torch
import trimesh
from torch_geometric.data import Data

import pcgraph
from pcgraph.config.settings import Settings
from pcgraph.inference.held_out import OtherData, load_held_out
from pcgraph.progress import Progress
from pcgraph.runs.weights import read_weights
from pcgraph.training.data import RunData
from pcgraph.training.defaults import resolve

PLUGIN = Path(__file__).with_name("plugin.py")
TINY = {
    "widths": "8,8", "embedding": 16, "head": "16", "k": 4, "points": 32, "epochs": 2,
    "batch_size": 8, "optimizer": "adam", "lr": 0.01, "device": "cpu",
}  # fmt: skip
# Each class's extent along x, y and z, with z up.
EXTENTS = {"ball": (1, 1, 1), "floor": (1, 1, 0.02), "pole": (0.05, 0.05, 1)}
CUBE = np.array([[x, y, z] for x in (0, 1) for y in (0, 1) for z in (0, 1)], float)
QUADS = [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]


def tiny(**changes):
    return Settings.of({key: v for key, v in (TINY | changes).items() if v is not None})


_DGCNN = {key: TINY[key] for key in ("widths", "embedding", "head", "k")}
_BALLS = _DGCNN | {"radii": "0.7,1.5"}
_VOXELS = {"resolution": 26, "widths": "4,4,8", "head": "16"}
_VIEWS = {"resolution": 8, "views": 6, "widths": "8,8", "depths": "0,1"}
SMALL_MODELS = {
    "dgcnn": _DGCNN,
    "pointnet": _DGCNN | {"k": None},
    "pointnet2": _BALLS,
    "rscnn": _BALLS,
    "dela": _DGCNN | {"depths": "1,2", "strides": "2,2", "code_width": 8},
    "ecc": {"resolution": 8, "widths": "8,8,8", "filter_widths": "8", "head": "16"},
    "3dshapenets": _VOXELS | {"pretraining": "1,1,1,1", "dropout": 0},
    "voxnet": _VOXELS | {"resolution": 12, "widths": "8,8"},
    "subvolume": _VOXELS | {"resolution": 22},
    "3d2seqviews": _VIEWS,
    "mlvcnn": _VIEWS | {"embedding": 8, "head": "16"},
}


def small(model, **changes):
    """`tiny`, for any classifier."""
    return tiny(**dict.fromkeys(_DGCNN) | {"model": model} | SMALL_MODELS[model] | changes)


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", *arguments]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.run(
        command, env=loopback, check=True, timeout=240, stdout=subprocess.PIPE, text=True
    ).stdout


def as_options(**changes):
    return [f"--{key.replace('_', '-')}={value}" for key, value in (TINY | changes).items()]


def resolved(**values):
    return resolve(Settings.of(values))[0]


def splits_of(data, **values):
    """As a run with these settings would have them."""
    settings, source = resolve(Settings.of({"data": str(data), "select": "final"} | values))
    return RunData.read(source, settings).split(settings)


def all_points(dataset):
    return dataset.read(range(len(dataset))).pos


def held_out_of(run, **other):
    return load_held_out(pcgraph.load(getattr(run, "path", run), "cpu"), OtherData(**other))


def rescored(run, **other):
    held_out = held_out_of(run, **other)
    return held_out.summary(held_out.outcomes())


def same_weights(first, second):
    first, second = read_weights(first), read_weights(second)
    return all(torch.equal(first[key], second[key]) for key in first)


class Notes(Progress):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += f"{text}\n"


class StopAfter(Progress):
    """Presses Ctrl-C once this many epochs have been saved."""

    def __init__(self, epochs):
        self.left = epochs

    def note(self, text):
        self.left -= text.startswith("epoch")
        if self.left == 0:
            raise KeyboardInterrupt


def pyg_clouds(count=10, seed=0):
    """The scans as `Data`, with their classes' numbers."""
    return [
        Data(pos=torch.tensor(scan(name, seed + 100 * y + n, 40)).float(), y=torch.tensor([y]))
        for y, name in enumerate(EXTENTS)
        for n in range(count)
    ]


def scan(name, seed=0, points=80):
    return np.random.default_rng(seed).normal(size=(points, 3)) * EXTENTS[name]


def write_scans(root, pattern="{name}/{number}.xyz", count=10):
    """Clouds of unequal size. `pattern` may also use `{split}`."""
    for label, name in enumerate(EXTENTS):
        for number in range(count):
            split = "test" if number < 2 else "val" if number == 2 else "train"
            path = root / pattern.format(name=name, number=number, split=split)
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(path, scan(name, 100 * label + number, 24 + 8 * number))
    return root


def write_h5(path, labels, points=40, **extra):
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(len(labels))
    with h5py.File(path, "w") as file:
        file["data"] = random.normal(size=(len(labels), points, 3)).astype("f4")
        file["label"] = labels
        for key, values in extra.items():
            file[key] = values


def write_release(root, classes=("a", "b", "c"), train=33, test=9):
    """The layout of ModelNet40's HDF5 release."""
    write_h5(root / "ply_data_train0.h5", np.arange(train)[:, None] % len(classes))
    write_h5(root / "ply_data_test0.h5", np.arange(test)[:, None] % len(classes))
    (root / "shape_names.txt").write_text("\n".join(classes) + "\n")
    return root


def off_text(vertices=CUBE, faces=QUADS):
    rows = [*vertices, *([len(face), *face] for face in faces)]
    return f"OFF\n{len(vertices)} {len(faces)} 0\n" + "".join(
        " ".join(map(str, r)) + "\n" for r in rows
    )


def box(count=2000):
    mesh = trimesh.creation.box([1, 0.6, 0.8])
    return np.array(trimesh.sample.sample_surface(mesh, count, seed=0)[0])


# Points to add to `box`, and clouds that only look as if they had strays.
STRAYS = {
    "one at two radii": [[1.4, 0, 0]],
    "one absurdly far": [[0, 1e25, 0]],
    "a clump of five": 3 + 0.01 * np.random.default_rng(0).normal(size=(5, 3)),
    "a shell of twenty": 1.5 * trimesh.creation.icosahedron().triangles_center,
    "missing returns": np.full((900, 3), [0, 0, -2.5]),
}


def rings():
    turn, height = np.meshgrid(np.linspace(0, 3, 150), [0, 0.4, 0.8, 1.6])
    return np.stack([np.cos(turn), height, np.sin(turn)], 2).reshape(-1, 3)


WHOLE = {
    "a wire": lambda: np.r_[box(), np.linspace([0, 0.35, 0], [0, 2, 0], 25)],
    "rings": rings,
    "a far side that is a fortieth as dense": lambda: np.r_[
        box(80_000), box(2000) + np.array([1, 0, 0])
    ],
    "a small cloud": lambda: np.r_[box(25), [[9, 9, 9]]],
    "a grid with a corner at the origin": lambda: np.array(list(np.ndindex(6, 6, 6)), float),
    "one point many times": lambda: np.ones((50, 3)),
}
