"""What a benchmark case is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

OURS = "pcgraph"


@dataclass(frozen=True)
class Setup:
    """What the user chose for every case."""

    device: torch.device
    backend: str | None = None
    clouds: int = 32
    points: int = 1024
    k: int = 20
    bf16: bool = False
    compiled_peers: bool = False
    data: Path | None = None

    @property
    def backends(self) -> dict[str, str | None]:
        """Our contenders, by name: on CUDA the default, and the fallback beside it."""
        if self.backend is None and self.device.type == "cuda":
            return {OURS: None, f"{OURS} (torch)": "torch"}
        return {OURS: self.backend}

    def equal_clouds(self, channels: int) -> tuple[Tensor, Tensor]:
        return self.clouds_of([self.points] * self.clouds, channels)

    def clouds_of(self, sizes: list[int], channels: int) -> tuple[Tensor, Tensor]:
        batch = torch.repeat_interleave(torch.tensor(sizes))
        return torch.randn(len(batch), channels).to(self.device), batch.to(self.device)

    def peer(self, name: str, function: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
        """A peer's function, and its compiled form if those are wanted."""
        if not self.compiled_peers:
            return {name: function}
        # Inductor's own generator would draw other dropout masks, and so seem to disagree.
        compiled = torch.compile(function, dynamic=False, options={"fallback_random": True})
        return {name: function, f"{name}, compiled": compiled}


@dataclass(frozen=True)
class Case:
    """One piece of work, done by pcgraph (first) and by its peers.

    Attributes:
        contenders: Each one's call.
        counts: The points, edges or clouds that one call handles.
        digest: From a call's result to tensors that all must agree on. None if the contenders are
            pcgraph on different inputs.
        tolerance: How far a digest may be from ours, relative to its norm.
        once: Whether a call is so long that its first gives both its time and its memory.
    """

    contenders: dict[str, Callable[[], Any]]
    counts: dict[str, int] = field(default_factory=dict)
    digest: Callable[[Any], list[Tensor]] | None = list
    tolerance: float = 1e-3
    once: bool = False


# Cases are built when their turn comes, so that only one holds memory.
Suite = dict[str, Callable[[], Case]]
