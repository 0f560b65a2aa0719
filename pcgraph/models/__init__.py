"""Point-cloud classifiers, made only of the public layers."""

from collections.abc import Callable

from pcgraph.errors import InputError
from pcgraph.models.base import PointClassifier
from pcgraph.models.dgcnn import DGCNN
from pcgraph.models.pointnet import PointNet
from pcgraph.models.pointnet2 import PointNet2
from pcgraph.models.rscnn import RSCNN

__all__ = ["DGCNN", "MODELS", "RSCNN", "PointClassifier", "PointNet", "PointNet2", "register"]

MODELS: dict[str, Callable[..., PointClassifier]] = {
    "dgcnn": DGCNN,
    "pointnet": PointNet,
    "pointnet2": PointNet2,
    "rscnn": RSCNN,
}
BUILT_IN = frozenset(MODELS)


def register(name: str, model: Callable[..., PointClassifier]) -> None:
    """Make `name` a value of the `model` setting, in this process and in the studies it runs.

    `model` is called with the number of classes, and with those that it names of `features`,
    `backend` and the model options. Registering a name again replaces its model.
    """
    if name in BUILT_IN:
        raise InputError(f"{name!r} is built in, and saved runs rely on it. Choose another name.")
    if not (isinstance(name, str) and name.replace("-", "_").isidentifier() and callable(model)):
        raise InputError(
            f"Expected a name of letters, digits, - and _, and then a class, got {name!r} "
            f"and {model!r}."
        )
    MODELS[name] = model
