"""The data that training may read. There is no field for target labels."""

import mmap
import sys
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


class IndexedDataset:
    """The samples `array[indices]`, images or features, served to `device` by index.

    They are copied to a CUDA device if they need under a quarter of its free memory. Otherwise
    they are read from `array`, which may be memory-mapped.
    """

    def __init__(self, array: np.ndarray, indices: np.ndarray, device: torch.device) -> None:
        self.device = device
        self.sample_shape = torch.Size(array.shape[1:])
        self._array, self._data = array, torch.from_numpy(array)
        self._indices = torch.from_numpy(indices)
        byte_count = len(indices) * array[0].nbytes
        if device.type == "cuda" and byte_count < torch.cuda.mem_get_info(device.index)[0] / 4:
            self._data = torch.cat(list(self.chunks(4096)))
            self._indices = torch.arange(len(indices), device=device)

    def __len__(self) -> int:
        return len(self._indices)

    @property
    def is_resident(self) -> bool:
        """Whether the samples are stored on a CUDA device."""
        return self._data.is_cuda

    def gather_samples(self, indices: Tensor) -> Tensor:
        """Return the samples at `indices`, which may be on the host or on the device."""
        array_indices = self._indices[copy_to_device(indices, self._data.device)]
        return copy_to_device(self._data.index_select(0, array_indices), self.device)

    def subset(self, indices: Tensor) -> "IndexedDataset":
        """Return a view of the samples at `indices`."""
        view = copy(self)
        view._indices = self._indices[copy_to_device(indices, self._data.device)]
        return view

    def chunks(self, size: int) -> Iterator[Tensor]:
        for indices in torch.arange(len(self), device=self._data.device).split(size):
            yield self.gather_samples(indices)
            release_mapped_pages(self._array)


def release_mapped_pages(array: np.ndarray) -> None:
    """Drop a memory map's pages from the resident set, which a scan would grow to the file's size.

    They stay in the page cache. Changes to a copy-on-write map would be lost.
    """
    if sys.platform != "win32" and isinstance(array.base, mmap.mmap):
        array.base.madvise(mmap.MADV_DONTNEED)


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy `tensor` to `device`, asynchronously from the host to CUDA."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@dataclass(frozen=True, kw_only=True)
class Task:
    source: IndexedDataset
    """Images, or their features under a frozen backbone."""
    source_labels: Tensor
    class_count: int
    target: IndexedDataset
    source_images: IndexedDataset
    """Pixels, served to the host, because they are read at most once."""
    target_images: IndexedDataset
    """Pixels, from which sub-targets are found under a frozen backbone too."""
    target_domain_labels: Tensor | None = None
    """(N_t,) true sub-targets, set only for the explicit-partition ablation."""
    class_embeddings: Tensor | None = None
    """(C, D) text embeddings of the class names, under a frozen vision-language backbone."""
    inner_block_count: int = 0
    """The number of inner blocks that follow the final features. Only the estimator gets them."""

    @classmethod
    def from_arrays(
        cls,
        pixels: np.ndarray,
        features: np.ndarray | None,
        source_indices: np.ndarray,
        source_labels: np.ndarray,
        target_indices: np.ndarray,
        device: torch.device,
    ) -> "Task":
        """Select the source and target samples of the arrays.

        Args:
            pixels: (N, H, W, 3) uint8 images.
            features: (N, D) features of a frozen backbone, or None to train on the pixels.
            source_labels: class indices, consecutive from 0.
        """
        inputs = pixels if features is None else features
        target_images = IndexedDataset(pixels, target_indices, device)
        return cls(
            source=IndexedDataset(inputs, source_indices, device),
            source_labels=torch.from_numpy(source_labels),
            class_count=int(source_labels.max()) + 1,
            target=target_images
            if features is None
            else IndexedDataset(features, target_indices, device),
            source_images=IndexedDataset(pixels, source_indices, torch.device("cpu")),
            target_images=target_images,
        )
