"""How far a run's answers can be trusted, as was learnt when it finished."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from pcgraph.errors import InputError
from pcgraph.models.base import Outputs
from pcgraph.runs import tensor_files
from pcgraph.runs.folder import CONFIDENCE, Run
from pcgraph.transforms import CloudBatch
from pcgraph.transforms.cleaning import distinct_rows

# What the probe tells apart.
UPRIGHT, DECOY, SIDEWAYS = range(3)

# A cloud with less `substance` than this is degenerate, unless the training data has such clouds.
MIN_SUBSTANCE = 32, 0.01, 0.002

_HIDDEN = 96
# In choosing the up axis, how much the surest class counts beside the probe.
_WEIGHT_OF_SURENESS = 12


class Confidence(nn.Module):
    """A temperature for the logits, and a small probe on embeddings of this `width`.

    Attributes:
        temperature: `[]`, divides the logits.
        max_strangeness: `[]`, above which a cloud is not known.
        min_substance: `[3]`, below any of which it is not known either.
    """

    temperature: Tensor
    max_strangeness: Tensor
    min_substance: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.probe = nn.Sequential(nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 3))
        sizes = {"temperature": (), "max_strangeness": (), "min_substance": (3,)}
        for name, size in (sizes | {"mean": (width,), "std": (width,)}).items():
            self.register_buffer(name, torch.ones(size))

    def forward(self, embedding: Tensor) -> Tensor:
        """`[clouds, 3]`, the logits of `UPRIGHT`, `DECOY` and `SIDEWAYS`."""
        return self.probe((embedding.float() - self.mean) / self.std)

    def strangeness(self, embedding: Tensor) -> Tensor:
        """`[clouds]`, the log odds of being noise or a scene, and not an object."""
        logits = self(embedding)
        return logits[:, DECOY] - logits[:, UPRIGHT]

    def uprightness(self, outputs: Outputs) -> Tensor:
        """`[clouds]`, the highest for whichever turn of a cloud has its up axis along y."""
        logits, sureness = self(outputs.embedding), outputs.logits.log_softmax(1).amax(1)
        return logits[:, UPRIGHT] - logits[:, SIDEWAYS] + _WEIGHT_OF_SURENESS * sureness

    def knows(self, batch: CloudBatch, embedding: Tensor) -> list[bool]:
        """For each cloud, whether it is like those of the training data."""
        solid = (substance(batch) >= self.min_substance.cpu()).all(1)
        return (solid & (self.strangeness(embedding) <= self.max_strangeness).cpu()).tolist()

    @staticmethod
    def of(run: Run) -> Confidence | None:
        """None for a run that has not finished, or has none."""
        if not (run.finished and run.is_calibrated):
            return None
        tensors, _ = tensor_files.load(run.path / CONFIDENCE)
        try:
            with torch.device("meta"):  # which draws none of the caller's random numbers
                confidence = Confidence(len(tensors["mean"]))
            confidence.load_state_dict(tensors, assign=True)
        except (KeyError, RuntimeError):
            raise InputError(f"{run.path / CONFIDENCE} holds something else.") from None
        return confidence.requires_grad_(False)


def substance(batch: CloudBatch) -> Tensor:
    """`[clouds, 3]`: the distinct points, and the width and thickness as shares of the length."""
    rows = []
    for pos in np.split(batch.pos.double().numpy(force=True), batch.clouds.host_ptr[1:-1].numpy()):
        centred = pos - pos.mean(0)
        thickness, width, length = np.sqrt(np.linalg.eigvalsh(centred.T @ centred).clip(min=0))
        rows.append([len(distinct_rows(pos)), width / (length or 1), thickness / (length or 1)])
    return torch.tensor(rows, dtype=torch.float32)
