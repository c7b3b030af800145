"""Sample fixed-size batches by index, with replacement.

A sampler keeps its tables on its device, with shapes that depend only on the number of samples.
`update` changes them in place, so that a captured step sees the change.
"""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Batch:
    inputs: Tensor
    """Normalized source samples, followed by as many target samples if the step uses the target."""
    labels: Tensor
    """(N,) class indices of the source half."""
    target_index: Tensor
    """(N,) indices of the target half in `Task.target`, or (0,) if the step uses no target."""
    step: Tensor
    """The number of completed steps, as a 0-dimensional integer tensor."""
    progress: Tensor
    """The completed fraction of training, as a 0-dimensional tensor."""
    phase: int = 0
    """The result of `Method.get_phase`, on which a captured step may branch."""

    @property
    def source(self) -> Tensor:
        return self.inputs[: len(self.labels)]

    @property
    def target(self) -> Tensor:
        return self.inputs[len(self.labels) :]


class GroupSampler:
    """Sample equally many indices from each non-empty group.

    Args:
        groups: (N,) group ID of each sample.
    """

    def __init__(self, groups: Tensor, device: torch.device | None = None) -> None:
        tables = torch.zeros(3, len(groups), dtype=torch.long, device=device)
        self._members, self._sizes, self._starts = tables.unbind()
        self._group_count = tables.new_zeros(())
        self.update(groups)

    def update(self, groups: Tensor) -> None:
        sizes = groups.unique(return_counts=True)[1]
        self._members.copy_(groups.argsort(stable=True))
        self._sizes[: len(sizes)] = sizes
        self._starts[: len(sizes)] = sizes.cumsum(0) - sizes
        self._group_count.fill_(len(sizes))

    def sample_batch(self, count: int, generator: torch.Generator) -> Tensor:
        device = self._members.device
        first = torch.randint(2**24, (), generator=generator, device=device)
        group = (first + torch.arange(count, device=device)) % self._group_count
        offset = torch.randint(2**62, (count,), generator=generator, device=device)
        return self._members.index_select(0, self._starts[group] + offset % self._sizes[group])


class WeightedSampler:
    """Sample index i with probability weights[i] / sum(weights)."""

    def __init__(self, weights: Tensor, device: torch.device | None = None) -> None:
        self._cumulative_weights = torch.zeros(len(weights), dtype=torch.double, device=device)
        self.update(weights)

    def update(self, weights: Tensor) -> None:
        # A sequential sum on the host is exactly constant across zero weights.
        self._cumulative_weights.copy_(weights.cpu().double().cumsum(0))

    def sample_batch(self, count: int, generator: torch.Generator) -> Tensor:
        ends = self._cumulative_weights
        uniform = torch.rand(count, generator=generator, dtype=ends.dtype, device=ends.device)
        return torch.searchsorted(ends[:-1], uniform * ends[-1], right=True)
