"""`run.json`: what is known of a run before its first step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

if TYPE_CHECKING:
    import numpy as np

FORMAT = 2


class Record(BaseModel):
    """Hashes are 16 hexadecimal digits each, with spaces between.

    Attributes:
        format: The version that the run was written in. `migrations` fills in what it lacks.
        settings: Complete, so that the run does not depend on defaults.
        classes: The name of each of the model's outputs.
        codes: If it labels points, the codes that each class has in the training data.
        imported: The name of the file that its weights are from, if it was not trained here.
        axes: The up axis that each file suffix was read with. `""` stands for arrays.
        up: The axis of every new file and array. None if the run had no data of a user's.
        features: The number of feature columns.
        feature_mean: Is taken from each feature column but the normals. None leaves them unscaled.
        feature_std: Then divides them.
        fingerprint: A hash of the clouds, their labels and the split.
        versions: Of the packages that began the run.
        threads: The number that it began on, which rounding depends on.
        trained_on: The hashes of the training and validation clouds, as prepared.
        origins: The hashes of their sources.
        inherited: Both kinds of hash, of the runs that it was fine-tuned from.
    """

    format: int = FORMAT
    settings: dict[str, Any]
    classes: list[str]
    codes: list[list[int]] | None = None
    imported: str | None = None
    axes: dict[str, str]
    up: str | None = None
    features: int
    feature_mean: list[float] | None = None
    feature_std: list[float] | None = None
    fingerprint: str
    versions: dict[str, str]
    threads: int
    trained_on: str
    origins: str = ""
    inherited: str

    @property
    def seen(self) -> np.ndarray:
        """The hashes of every cloud that has shaped the weights."""
        return read_hashes(f"{self.trained_on} {self.origins} {self.inherited}")


def write_hashes(hashes: np.ndarray) -> str:
    """64-bit hashes as a record holds them."""
    return hashes.astype(">u8").tobytes().hex(" ", 8)


def read_hashes(text: str) -> np.ndarray:
    """The reverse of `write_hashes`."""
    import numpy as np  # not above, so that a mistyped run is refused at once

    return np.frombuffer(bytes.fromhex(text), ">u8").astype(np.uint64)
