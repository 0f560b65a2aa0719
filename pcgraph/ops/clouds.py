"""Where each cloud of a batch begins and ends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcgraph.errors import InputError, NonFiniteError
from pcgraph.ops.forking import use_one_thread_if_forked
from pcgraph.ops.precision import widened
from pcgraph.ops.segments import Segments, multiples
from pcgraph.ops.tracing import is_plain


@dataclass(frozen=True)
class Clouds:
    """A checked `batch` vector, with what the host needs to know of it.

    Checking `batch` reads from the device. Every function, layer and model takes a `Clouds` in
    its place, so that this happens once, or never if it is made with `from_sizes`.

    Attributes:
        batch: `[points]`, each point's cloud.
        ptr: `[clouds + 1]`, where each cloud begins.
        host_ptr: `ptr` on the CPU.
        smallest: No cloud has fewer points.
        largest: No cloud has more.
        equal: Whether all clouds are known to be of one size.
    """

    batch: Tensor
    ptr: Tensor
    host_ptr: Tensor
    smallest: int
    largest: int
    equal: bool

    @property
    def count(self) -> int:
        return self.ptr.size(0) - 1

    @property
    def segments(self) -> Segments:
        width = self.largest if self.equal and self.largest > 0 else None
        return Segments(self.ptr, self.batch.size(0), width)

    @staticmethod
    def uniform(count: int, size: int, device: torch.device | str = "cpu") -> Clouds:
        """`count` clouds of `size` points each."""
        batch = torch.arange(count, device=device)[:, None].expand(count, size).reshape(-1)
        ptr, host_ptr = multiples(size, count, device), multiples(size, count, "cpu")
        return Clouds(batch, ptr, host_ptr, size, size, True)

    @staticmethod
    def from_sizes(sizes: Tensor | Sequence[int], device: torch.device | str = "cpu") -> Clouds:
        """Clouds of these `[clouds]` sizes. This never waits for the device."""
        sizes = torch.as_tensor(sizes, dtype=torch.int64, device="cpu")
        smallest, largest = map(int, sizes.aminmax()) if len(sizes) else (0, 0)
        if smallest == largest:
            return Clouds.uniform(len(sizes), largest, device)
        ptr = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
        batch = torch.repeat_interleave(sizes)
        return Clouds(batch, ptr, ptr, smallest, largest, False).to(device)

    @staticmethod
    def of(x: Tensor, batch: Tensor | Clouds | None, count: int | None = None) -> Clouds:
        """Check points and their `batch`.

        Args:
            x: `[points, channels]`.
            batch: `[points]`, each point's cloud, sorted. None is one cloud.
            count: The number of clouds, if there are empty ones at the end.
        """
        use_one_thread_if_forked()
        if torch.jit.is_tracing():
            raise RuntimeError("torch.jit.trace would fix the clouds' sizes. Use torch.export.")
        if x.dim() != 2:
            raise InputError(
                f"Expected points of shape [points, channels], got {list(x.shape)}. For a dense "
                "[B, N, C] tensor pass x.flatten(0, 1) and batch=Clouds.uniform(B, N, x.device)."
            )
        if batch is None:
            return _one_cloud(x)
        vector = batch.batch if isinstance(batch, Clouds) else batch
        if vector.shape != x.shape[:1] or vector.is_floating_point():
            raise InputError(
                f"Expected 'batch' to hold one integer for each of the {x.size(0)} points, "
                f"got {vector.dtype} of shape {list(vector.shape)}."
            )
        if isinstance(batch, Clouds):
            return batch.to(x.device)
        if torch.compiler.is_compiling():
            return _traced(batch.long(), count)
        if (
            count in (None, 1)
            and is_plain(batch)
            and x.size(0)
            and not np.count_nonzero(batch.numpy())
        ):
            return _one_cloud(x)
        moved = batch.cpu()
        host = moved.numpy() if is_plain(moved) else np.array(moved.tolist(), np.int64)
        if len(host) and (host[0] < 0 or (host[1:] < host[:-1]).any()):
            raise InputError(
                "Expected 'batch' to be sorted and not negative. Reorder the points first: "
                "batch, order = batch.sort(stable=True); x = x[order]."
            )
        named = int(host[-1]) + 1 if len(host) else 0
        if count is not None and named > count:
            raise InputError(f"'batch' names {named} clouds, but 'batch_size' is {count}.")
        starts = host.searchsorted(np.arange((count or named) + 1))
        sizes, ptr = starts[1:] - starts[:-1], torch.from_numpy(starts)
        smallest, largest = (int(sizes.min()), int(sizes.max())) if len(sizes) else (0, 0)
        batch = sent(batch, x.device).long()
        return Clouds(batch, sent(ptr, x.device), ptr, smallest, largest, smallest == largest)

    def to(self, device: torch.device | str) -> Clouds:
        """With `batch` and `ptr` on `device`."""
        if self.ptr.device == torch.device(device):
            return self
        return replace(self, batch=sent(self.batch, device), ptr=sent(self.ptr, device))

    def thinned(self, stride: int) -> Clouds:
        """With one point in `stride` of each cloud, rounded up."""
        device, largest = self.ptr.device, (self.largest + stride - 1) // stride
        if self.equal:
            return Clouds.uniform(self.count, largest, device)
        sizes = (self.host_ptr[1:] - self.host_ptr[:-1] + stride - 1) // stride
        if not torch.compiler.is_compiling():
            return Clouds.from_sizes(sizes, device)
        ptr = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
        batch = torch.repeat_interleave(sizes, output_size=traced_size(ptr[-1], 2))
        return Clouds(batch.to(device), ptr.to(device), ptr, 0, traced_size(sizes.max(), 1), False)

    def padded_to(self, other: Clouds) -> Clouds:
        """With empty clouds at the end, so that there are at least as many as in `other`."""
        counted = not torch.compiler.is_compiling() or (self.equal and other.equal)
        if counted and self.count >= other.count:
            return self
        steps = torch.arange(torch.sym_max(self.count, other.count) + 1, device="cpu").clamp(
            max=self.count
        )
        ptr, host_ptr = self.ptr[steps.to(self.ptr.device)], self.host_ptr[steps]
        return Clouds(self.batch, ptr, host_ptr, 0, self.largest, False)


def sent(values: Tensor, device: torch.device | str) -> Tensor:
    """On `device`. Only CUDA is not waited for: MPS may read a temporary after it is freed."""
    return values.to(device, non_blocking=values.is_cpu and torch.device(device).type == "cuda")


def _one_cloud(x: Tensor) -> Clouds:
    size = x.size(0)
    if not is_plain(x):
        return Clouds.uniform(1, size, x.device)
    ptr = torch.from_numpy(np.array([0, size], np.int64))
    return Clouds(torch.from_numpy(np.zeros(size, np.int64)), ptr, ptr, size, size, True)


def _traced(batch: Tensor, count: int | None) -> Clouds:
    """`Clouds.of` for the compiler, which cannot branch on the values in `batch`."""
    in_order = (batch[1:] >= batch[:-1]).all() & (batch[0] >= 0)
    torch._assert_async(in_order, "Expected 'batch' to be sorted and not negative.")
    count = traced_size(batch[-1] + 1, 1) if count is None else count
    # By counting, as ONNX cannot search.
    sizes = batch.new_zeros(count + 1).scatter_add(0, (batch + 1).clamp(0, count), batch * 0 + 1)
    ptr = sizes.cumsum(0)
    return Clouds(batch, ptr, ptr.cpu(), 0, traced_size(sizes.max(), 1), False)


def traced_size(value: Tensor, least: int) -> int:
    """A tensor's value as a size that the compiler can reason about."""
    size: Any = value.item()
    torch._check(size >= least)
    return size


def coordinate_limit(x: Tensor) -> float:
    return 1e150 if x.dtype == torch.float64 else 1e16


def require_finite(*points: Tensor) -> None:
    """Refuse coordinates whose squared distances would not be numbers."""
    for x in points:
        limit = coordinate_limit(x)
        if x.numel() and not float(widened(torch.stack(x.detach().aminmax())).abs().max()) <= limit:
            raise NonFiniteError(
                f"Cannot search among points that hold NaN, infinity or a value past {limit:g}."
            )
