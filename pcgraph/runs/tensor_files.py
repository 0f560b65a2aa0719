"""Safetensors files with JSON notes and a checksum. Loading one runs no code."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from pcgraph import files
from pcgraph.errors import InputError


def _checksum(tensors: dict[str, Tensor], text: str = "") -> str:
    digest = hashlib.sha256(text.encode(errors="replace"))
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{list(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save(path: Path, tensors: dict[str, Tensor], notes: Any = None) -> None:
    """Write `tensors`, with `notes` that JSON can hold."""
    # Copies, because safetensors refuses one tensor under two names.
    tensors = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    text = json.dumps(notes)
    metadata = {"notes": text, "sha256": _checksum(tensors, text)}
    files.write(path, safetensors.torch.save(tensors, metadata))


def load(path: Path) -> tuple[dict[str, Tensor], Any]:
    """The tensors, on the CPU, and the notes."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if metadata.get("sha256") != _checksum(tensors, metadata.get("notes", "")):
        raise InputError(f"{path} is damaged: its checksum does not match.")
    return tensors, json.loads(metadata["notes"])
