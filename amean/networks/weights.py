"""Load a user's checkpoint into a backbone, and verify that it sets every parameter."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from amean.data.labels import format_truncated_list
from amean.errors import DataError
from amean.files import compute_file_digest

StateDict = dict[str, Tensor]
NetworkBuilder = Callable[[bool | StateDict], nn.Module]
"""Takes False for a random initialisation, or a state dict that it loads non-strictly."""


def compute_weights_file_digest(file: Path) -> str:
    """Equals `compute_digest(file.read_bytes())`. An unchanged file is read once per process."""
    status = file.stat()
    version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _hash_file_version(file.resolve(), version)


@cache
def _hash_file_version(file: Path, version: tuple[int, ...]) -> str:
    return hashlib.sha256(bytes.fromhex(compute_file_digest(file))).hexdigest()[:20]


def load_checkpoint(file: Path, build: NetworkBuilder) -> nn.Module:
    """Build a network from `file`, whose keys may have a common prefix such as `backbone.`."""
    from timm.models import load_state_dict

    checkpoint = _flatten_tensors(load_state_dict(str(file)))
    if not checkpoint:
        raise DataError("the file contains no tensors")
    rng_state = torch.get_rng_state()
    prefix = _find_prefix(checkpoint, build(False).state_dict().keys())
    errors = []
    # timm's key conversions, such as that for OpenCLIP, expect the original prefix.
    for candidate in dict.fromkeys([prefix, ""]):
        torch.set_rng_state(rng_state)  # the prefix must not affect later random numbers
        try:
            return _build_strictly(build, _strip_prefix(checkpoint, candidate))
        except (DataError, KeyError, RuntimeError) as error:
            errors.append(str(error))
    raise DataError(f"{errors[0]}. The file's keys are {format_truncated_list([*checkpoint], 3)}")


def _flatten_tensors(checkpoint: Any, prefix: str = "") -> StateDict:
    """Join the keys of nested dictionaries with dots, and omit everything but tensors."""
    tensors = {}
    for key, value in checkpoint.items():
        if isinstance(value, Tensor):
            tensors[f"{prefix}{key}"] = value
        elif isinstance(value, dict):
            tensors |= _flatten_tensors(value, f"{prefix}{key}.")
    return tensors


def _strip_prefix(checkpoint: StateDict, prefix: str) -> StateDict:
    return {
        key[len(prefix) :]: value for key, value in checkpoint.items() if key.startswith(prefix)
    }


def _find_prefix(checkpoint: StateDict, expected_keys: Collection[str]) -> str:
    """The prefix under which the most `expected_keys` occur."""
    match_counts = Counter(
        key[:start]
        for key in checkpoint
        for start in [0, *(index + 1 for index, character in enumerate(key) if character == ".")]
        if key[start:] in expected_keys
    )
    max_count = max(match_counts.values(), default=0)
    prefixes = sorted(prefix for prefix, count in match_counts.items() if count == max_count)
    if not prefixes or "" in prefixes:
        return ""
    if len(prefixes) > 1 and 2 * max_count > len(expected_keys):
        raise DataError(
            f"it holds a network under each of {format_truncated_list(prefixes)}: "
            "save the intended one in a file of its own"
        )
    return prefixes[0]


def _build_strictly(build: NetworkBuilder, state_dict: StateDict) -> nn.Module:
    """Raise unless `build` sets every parameter and buffer, and ignores no block of layers.

    timm converts keys and loads non-strictly inside `create_model`, without returning the result.
    A hook on every module that is created records it.
    """
    results: dict[nn.Module, Any] = {}

    def record_result(module: nn.Module, incompatible_keys: Any) -> None:
        results[module] = incompatible_keys

    handles = {}

    def add_hook(module: nn.Module, name: str, submodule: nn.Module) -> None:
        if module not in handles:
            handles[module] = module.register_load_state_dict_post_hook(record_result)

    logger = logging.getLogger("timm.models._builder")  # warns of the discarded classifier
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with register_module_module_registration_hook(add_hook):
            network = build(state_dict)
    finally:
        logger.setLevel(level)
        for handle in handles.values():
            handle.remove()
    tensors = network.state_dict(keep_vars=True)
    missing_keys, unexpected_keys = results.get(network, (list(tensors), []))
    # Tied parameters have several keys, of which a checkpoint may store only one.
    loaded = {id(tensors[key]) for key in tensors.keys() - set(missing_keys)}
    if unset := [key for key in missing_keys if id(tensors[key]) not in loaded]:
        raise DataError(
            f"{len(unset):,} of the network's {len(tensors):,} tensors would stay unset: "
            f"{format_truncated_list(unset, 3)}"
        )
    if extra := [key for key in unexpected_keys if _is_extra_block(network, key)]:
        raise DataError(f"it is for a deeper network, with {format_truncated_list(extra, 3)}")
    if non_finite := [
        key for key, value in network.named_parameters() if not value.isfinite().all()
    ]:
        raise DataError(f"NaN or infinite values in {format_truncated_list(non_finite, 3)}")
    return network


def _is_extra_block(network: nn.Module, key: str) -> bool:
    """Whether `key` is past the end of a sequence of blocks, like ResNet-34's in ResNet-18."""
    module = network
    for name in key.split("."):
        children = dict(module.named_children())
        if name not in children:
            return name.isdigit() and "0" in children and int(name) >= len(children)
        module = children[name]
    return False
