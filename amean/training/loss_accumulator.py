"""Accumulate loss terms in place on the device, so that a step never synchronizes with the host."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from amean.errors import DivergedError

_NEVER = torch.iinfo(torch.long).max


class _Totals:
    """The running sums of one update's terms, and the first step at which each was not finite."""

    def __init__(self, values: Tensor) -> None:
        self.sums = torch.zeros_like(values)
        self.count = values.new_zeros((), dtype=torch.long)
        self.failed_steps = torch.full_like(values, _NEVER, dtype=torch.long)

    def add(self, step: Tensor, values: Tensor) -> None:
        self.sums += values
        self.count += 1
        earliest = self.failed_steps.minimum(step.to(values.device))
        torch.where(values.abs() < math.inf, self.failed_steps, earliest, out=self.failed_steps)


class LossAccumulator:
    def __init__(self) -> None:
        self._totals: dict[tuple[str, ...], _Totals] = {}

    def add(self, step: Tensor, names: Sequence[str], values: Tensor) -> None:
        """Add the (len(names),) `values` of the step with the zero-based index `step`."""
        key, values = tuple(names), values.detach().float()
        if key not in self._totals:
            self._totals[key] = _Totals(values)
        self._totals[key].add(step, values)

    def flush_losses(self) -> dict[str, float]:
        """Return each term's mean since the last call.

        Raises:
            DivergedError: for the earliest value that was not finite.
        """
        sums: dict[str, float] = defaultdict(float)
        counts: dict[str, int] = defaultdict(int)
        failures: dict[str, int] = {}
        for names, totals in self._totals.items():
            if not (count := int(totals.count)):
                continue
            columns = names, totals.sums.tolist(), totals.failed_steps.tolist()
            for name, total, failed_step in zip(*columns, strict=True):
                sums[name] += total
                counts[name] += count
                if failed_step != _NEVER:
                    failures.setdefault(name, failed_step)
            totals.sums.zero_()
            totals.count.zero_()
        if failures:
            name = min(failures, key=failures.__getitem__)
            raise DivergedError(
                f"the loss term '{name}' became {sums[name]} at step {failures[name] + 1}: "
                "lower its weight or train.lr"
            )
        return {name: total / counts[name] for name, total in sums.items()}
