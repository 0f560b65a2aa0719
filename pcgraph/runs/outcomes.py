"""How a run did on each test cloud, kept so that runs can be compared without their data."""

import numpy as np
import torch
from torch import Tensor

from pcgraph.runs import tensor_files
from pcgraph.runs.folder import OUTCOMES, Run


def write_outcomes(run: Run, origins: np.ndarray, outcomes: Tensor) -> None:
    """`origins` is `[clouds]` hashes, and `outcomes` has the task's row for each cloud."""
    hashes = torch.from_numpy(origins.view(np.int64))
    tensor_files.save(run.path / OUTCOMES, {"origins": hashes, "outcomes": outcomes})


def read_outcomes(run: Run) -> tuple[np.ndarray, Tensor]:
    """The reverse of `write_outcomes`."""
    tensors, _ = tensor_files.load(run.path / OUTCOMES)
    return tensors["origins"].numpy().view(np.uint64), tensors["outcomes"]
