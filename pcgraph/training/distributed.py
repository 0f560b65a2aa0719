"""Training on several processes, with the result that one would get on the same global batch."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pcgraph.nn.batch_norm import SharedBatchNorm

_BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm


@dataclass(frozen=True)
class World:
    """The processes that train together. This one is number `rank` of `size`."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process writes files."""
        return self.rank == 0

    def sum(self, values: Tensor) -> Tensor:
        """Add up `values` over the processes, in place."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def broadcast(self, value: Any) -> Any:
        """The main process's `value`. The others wait for it."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def parallel(self, module: nn.Module, own: slice, batch_size: int) -> nn.Module:
        """Share the module's BatchNorm statistics, dropout masks and gradients.

        This process has the clouds `own` of each batch of `batch_size`.
        """
        if self.size == 1:
            return module
        part: Any
        for part in module.modules():
            if type(part) in _BATCH_NORMS:
                part.__class__ = SharedBatchNorm
            elif type(part) in (nn.Dropout, _SharedDropout) and part.p > 0:
                part.__class__ = _SharedDropout
                part.rows, part.batch_size = own, batch_size
        return nn.parallel.DistributedDataParallel(module, broadcast_buffers=False)


SINGLE_PROCESS = World()


class _SharedDropout(nn.Dropout):
    """All processes have one seed, so each draws the whole batch's mask and takes its own rows."""

    rows: slice
    batch_size: int

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or len(input) != self.rows.stop - self.rows.start:
            return super().forward(input)
        # A mask is drawn in the order of memory, which for grids has the channels last.
        shape, layout = (self.batch_size, *input.shape[1:]), input.dim_order()
        ones = torch.empty_permuted(shape, layout, dtype=input.dtype, device=input.device).fill_(1)
        return input * super().forward(ones)[self.rows]


@contextmanager
def joined(device: torch.device) -> Iterator[tuple[World, torch.device]]:
    """The world that `torchrun` started, if any, and this process's device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
        yield SINGLE_PROCESS, device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    yield World(dist.get_rank(), dist.get_world_size()), device
    leave()  # not after an error, when the others may never come: torchrun then stops them


def leave() -> None:
    """Close the process group without hanging.

    Closing gloo holds the GIL while it waits for its threads, and they need the GIL to free the
    last tensors that were sent. So end on a barrier, which sends none, and give them time first.
    """
    dist.barrier()
    time.sleep(0.2)
    dist.destroy_process_group()
