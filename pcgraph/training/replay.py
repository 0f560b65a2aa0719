"""Replay a step's launches as a CUDA graph. A fast GPU does them sooner than Python can ask."""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Step = Callable[..., tuple[Tensor, ...]]
# Each graph holds a copy of the gradients.
_MAX_GRAPHS = 16


class _Recording(NamedTuple):
    """The step is kept so that the tensors which it refers to stay alive."""

    graph: torch.cuda.CUDAGraph
    step: Step
    inputs: list[Tensor]
    outputs: tuple[Tensor, ...]
    gradients: list[Tensor | None]


class Replay:
    """Runs forward and backward passes, from a recording once their shapes have come twice before.

    The first run compiles kernels, and the second shows whether the step waits for the device,
    which a graph cannot do. A step must do nothing in Python that varies from call to call.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self._stream = torch.cuda.Stream(self.parameters[0].device)
        self.recordings: dict[Hashable, _Recording] = {}
        self._runs: Counter[Hashable] = Counter()
        self._cannot_record = False

    def __call__(self, step: Step, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """`step(*inputs)`, which finds the gradients unset and sets them. Its results and the
        gradients are only valid until the next call."""
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self.recordings:
            self._runs[shapes] += 1
            if (
                self._cannot_record
                or self._runs[shapes] == 1
                or len(self.recordings) == _MAX_GRAPHS
            ):
                return step(*inputs)
            if self._runs[shapes] == 2:
                return self._watched(step, inputs)
            try:
                self.recordings[shapes] = self._recorded(step, inputs)
            except RuntimeError as error:  # a recording runs nothing, so nothing is half done
                cause = str(error).partition("\n")[0]
                logging.getLogger("pcgraph").warning(f"Training on without CUDA graphs: {cause}")
                self._cannot_record = True
                for parameter in self.parameters:
                    parameter.grad = None
                return step(*inputs)
        recording = self.recordings[shapes]
        for recorded, tensor in zip(recording.inputs, inputs, strict=True):
            recorded.copy_(tensor)
        recording.graph.replay()
        for parameter, gradient in zip(self.parameters, recording.gradients, strict=True):
            parameter.grad = gradient
        return recording.outputs

    def _watched(self, step: Step, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as heard:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outputs = step(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        self._cannot_record = any(
            "called a synchronizing" in str(warning.message) for warning in heard
        )
        return outputs

    def _recorded(self, step: Step, inputs: Sequence[Tensor]) -> _Recording:
        graph, copies = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        # No two graphs run at once, so they can share their working memory.
        pool = next((other.graph.pool() for other in self.recordings.values()), None)
        with torch.cuda.device(self._stream.device), torch.cuda.graph(graph, pool, self._stream):
            outputs = step(*copies)
        return _Recording(graph, step, copies, outputs, [p.grad for p in self.parameters])
