"""A CUDA device that computes on the CPU, and raises where CUDA's placement rules would.

It simulates no kernel, autocast, stream or graph.
"""

from contextlib import contextmanager
from unittest.mock import patch
from weakref import WeakValueDictionary

import torch
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("cuda:0")
_DEVICE_PROPERTIES = {"device": DEVICE, "is_cuda": True, "is_cpu": False}
_UNCHECKED_FUNCTIONS = {
    "__set__", "_has_compatible_shallow_copy_type", "_parse_to", "copy_", "device"
}  # fmt: skip
_INDEXING_FUNCTIONS = {"__getitem__", "__setitem__", "index_put", "index_put_"}
_device_storages = WeakValueDictionary()


class _Generator(torch.Generator):
    """Like CUDA's, its sequence and the size of its state differ from the host generator's."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.is_cuda = torch.device(device).type == "cuda"

    def manual_seed(self, seed):
        return super().manual_seed(seed + self.is_cuda)

    def get_state(self):
        return super().get_state().repeat(1 + self.is_cuda)

    def set_state(self, state):
        return super().set_state(state.chunk(1 + self.is_cuda)[0])


def _get_storage(tensor):
    """The device belongs to the storage, so that views and `.data` share it."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _is_on_device(tensor):
    return id(_get_storage(tensor)) in _device_storages


def _list_tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _list_tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _is_valid_placement(name, args, tensors):
    """Check a call in which at least one of `tensors` is on the device."""
    if name in ("numpy", "__array__"):
        return False
    if name in _INDEXING_FUNCTIONS:  # indices may be on the host, and a slice assignment copies
        indices = [index for index in _list_tensors(args[1]) if index.ndim]
        values = [value for value in _list_tensors(args[2:]) if indices and value.ndim]
        if _is_on_device(args[0]):
            return all(map(_is_on_device, values))
        return not any(map(_is_on_device, indices + values))
    if name in ("stack", "cat") or (name[-1] == "_" != name[0] and not _is_on_device(tensors[0])):
        return all(map(_is_on_device, tensors))
    return all(_is_on_device(tensor) or not tensor.ndim for tensor in tensors)


class _PlacementMode(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in _UNCHECKED_FUNCTIONS:
            return function(*args, **kwargs)
        if name == "pin_memory":
            return args[0].clone()
        tensors = _list_tensors([args, list(kwargs.values())])
        is_on_device = any(map(_is_on_device, tensors))
        if name == "__get__" and is_on_device and function.__self__.__name__ in _DEVICE_PROPERTIES:
            return _DEVICE_PROPERTIES[function.__self__.__name__]

        destination = "cpu" if name == "cpu" else kwargs.get("device")
        if name == "to" and args[1:] and isinstance(args[1], str | torch.device):
            destination, args = args[1], (args[0], "cpu", *args[2:])
        elif name in ("to", "type_as") and len(tensors) == 2:
            destination = DEVICE if _is_on_device(tensors[1]) else "cpu"
        if destination is not None:
            is_on_device = torch.device(destination).type == "cuda"
            if "device" in kwargs and torch.device(destination).type != "meta":
                kwargs["device"] = "cpu"
        elif is_on_device and not _is_valid_placement(name, args, tensors):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        if name in _INDEXING_FUNCTIONS:
            is_on_device = _is_on_device(args[0])
        generator = kwargs.get("generator")
        if generator is not None and getattr(generator, "is_cuda", False) != is_on_device:
            raise RuntimeError(f"{name}: expected the generator to be on the same device")

        result = function(*args, **kwargs)
        if destination is not None and tensors and _is_on_device(tensors[0]) != is_on_device:
            result = result.clone()  # a transfer copies
        if is_on_device:
            for storage in map(_get_storage, _list_tensors(result)):
                _device_storages[id(storage)] = storage
        return result


@contextmanager
def simulate_cuda(free_bytes=2**34):
    replacements = {
        "device_count": lambda: 1,
        "get_rng_state": lambda device: torch.get_rng_state(),
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": lambda device: (free_bytes, 2**34),
        "set_rng_state": lambda state, device: None,
    }
    with (
        patch.multiple(torch.cuda, **replacements),
        patch.object(torch, "Generator", _Generator),
        patch("amean.hardware._find_cuda_problem", lambda index: None),
        _PlacementMode(),
    ):
        yield
