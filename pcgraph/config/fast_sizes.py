"""What the `fast` and `light` recipes change for each classifier, to size it for a CPU."""

from typing import Any

# Voxels and views cost about the same for any number of points, so they take all.
_ALL_POINTS = {"points": 1024, "sampling": "fixed"}
_VIEWS = _ALL_POINTS | {"resolution": 32, "widths": (16, 48, 96), "depths": (0, 0, 0)}
_SMALL_HEAD = {"embedding": 256, "head": (256,), "dropout": 0.3}

FAST_SIZES: dict[str, dict[str, Any]] = {
    "dela": {
        **_SMALL_HEAD,
        "k": 12,
        "widths": (48, 96, 128),
        "depths": (0, 1, 1),
        "strides": (4, 2, 2),
        "code_width": 32,
        "pool": ("max", "mean"),
        "act": "relu",
        "drop_path": 0.0,
        "side_loss": 0.0,
        "epochs": 30,
    },
    "ecc": {
        **_ALL_POINTS,
        "resolution": 16,
        "widths": (12, 24, 48, 64, 160),
        "filter_widths": (12,),
        "reach": (1.5, 1.8, 2.0),
        "head": (256,),
        "batch_size": 32,
        "epochs": 22,
    },
    "3dshapenets": {
        **_ALL_POINTS,
        "widths": (16, 32, 96),
        "head": (256,),
        "act": "relu",
        "batch_norm": True,
        "dropout": 0.3,
        "epochs": 20,
    },
    "voxnet": {
        **_ALL_POINTS,
        "resolution": 24,
        "widths": (16, 32),
        "batch_norm": True,
        "dropout": 0.2,
        "epochs": 30,
    },
    "subvolume": {
        **_ALL_POINTS,
        "widths": (16, 48, 96),
        "head": (256, 256),
        "dropout": 0.2,
        "epochs": 30,
    },
    # With 4, 8 or 12 views a quarter turn changes nothing, which costs 2 points on aligned shapes.
    "3d2seqviews": _VIEWS | {"views": 7, "widths": (16, 48, 128), "epochs": 70},
    "mlvcnn": _VIEWS | {"views": 12, "embedding": 128, "epochs": 45},
}

# `fast` leaves these three at their published sizes.
_BALLS = _SMALL_HEAD | {"k": 16, "strides": (4, 4), "radii": (0.25, 0.5)}
LIGHT_SIZES = FAST_SIZES | {
    "pointnet": _SMALL_HEAD | {"widths": (32, 64), "tnets": False, "epochs": 30},
    "pointnet2": _BALLS | {"widths": (48, 96), "epochs": 15},
    "rscnn": _BALLS | {"widths": (48, 128), "epochs": 20},
}
