"""Write and read a model's safetensors files."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from amean.errors import DataError
from amean.files import (
    compute_file_digest,
    get_cache_directory,
    read_json,
    write_atomically,
    write_json,
)

WEIGHTS_FILE, BACKBONE_FILE = "model.safetensors", "backbone.safetensors"


def save_weights(weights: nn.Module | Mapping[str, Tensor], file: Path) -> None:
    """Tensors are copied, since safetensors rejects tied weights, which share memory."""
    state = weights.state_dict() if isinstance(weights, nn.Module) else weights
    copies = {
        name: value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in state.items()
    }
    with write_atomically(file) as temporary:
        temporary.write_bytes(save(copies))


def load_weights(file: Path, checksum: str | None) -> dict[str, Tensor]:
    if checksum and checksum != compute_file_digest(file):
        raise DataError(
            f"the model in {file.parent} is damaged: {file} does not match its checksum"
        )
    return load_file(file)


def select_weights(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The state of the submodule named `prefix`."""
    return {k.removeprefix(f"{prefix}."): v for k, v in state.items() if k.startswith(f"{prefix}.")}


def link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def write_backbone_file(file: Path, key: str, load_encoder: Callable[[], nn.Module]) -> str:
    """Link `file` to the cache's copy of a frozen backbone's weights, and return its SHA-256.

    The copy is written once per `key`, which saves later runs from building the backbone.
    """
    cached = get_cache_directory() / f"backbone-{key}.safetensors"

    def describe_file() -> list[int]:
        return [cached.stat().st_size, cached.stat().st_mtime_ns]

    with suppress(OSError, ValueError, TypeError):
        checksum, description = read_json(cached.with_suffix(".json"))
        if description == describe_file():
            link_or_copy(cached, file)
            return str(checksum)
    save_weights(load_encoder(), cached)
    link_or_copy(cached, file)
    write_json(
        cached.with_suffix(".json"), [checksum := compute_file_digest(file), describe_file()]
    )
    return checksum
