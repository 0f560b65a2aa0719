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


@dataclass(frozen=True)
class World:
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the leader writes files."""
        return self.rank == 0

    def share(self, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def broadcast(self, value: Any) -> Any:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def spread(self, module: nn.Module, batch_size: int) -> nn.Module:
        """Share the module's BatchNorm statistics, dropout masks and gradients."""
        if self.size == 1:
            return module
        for part in module.modules():
            if type(part) is nn.BatchNorm1d:
                part.__class__ = SharedBatchNorm
            elif type(part) is nn.Dropout and part.p > 0:
                part.__class__ = _SharedDropout
                part.rows, part.batch_size = self.share(batch_size), batch_size  # type: ignore[assignment]
        return nn.parallel.DistributedDataParallel(module, broadcast_buffers=False)


SINGLE_PROCESS = World()


class _SharedDropout(nn.Dropout):
    """All processes have one seed, so each draws the whole batch's mask and takes its own rows."""

    rows: slice
    batch_size: int

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or len(input) != self.rows.stop - self.rows.start:
            return super().forward(input)
        return input * super().forward(input.new_ones(self.batch_size, *input.shape[1:]))[self.rows]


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
    """Closing gloo waits for its threads while holding the GIL, which they need in order to free
    the last tensors that were sent. So send none last, and let them have the GIL first."""
    dist.barrier()
    time.sleep(0.2)
    dist.destroy_process_group()
