"""Profile AMEAN's step on a CPU, by operator. Writes `reports/profile.csv`, in seconds."""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from torch.profiler import ProfilerActivity, profile, schedule

from amean.hardware import reuse_memory
from amean.training.trainer import Trainer
from benchmarks.steps import build_paper_trainer, list_backbones, list_precisions

_STEP_COUNT = 3
_CATEGORIES = {
    "convolutions": ("convolution",),
    "batch_norm": ("batch_norm",),
    "activations": ("relu", "threshold", "clamp_min"),
    "pooling": ("pool",),
}


def _profile_steps(trainer: Trainer) -> dict[str, float]:
    # The profiler's records also grow the heap, so it needs warm-up steps.
    phases = schedule(wait=1, warmup=2, active=_STEP_COUNT, repeat=1)
    with profile(activities=[ProfilerActivity.CPU], schedule=phases) as profiler:
        for _ in range(3 + _STEP_COUNT):
            trainer.train_step()
            profiler.step()
    microseconds: Counter[str] = Counter()
    for event in profiler.key_averages():
        categories = (
            category
            for category, substrings in _CATEGORIES.items()
            if any(s in event.key for s in substrings)
        )
        microseconds[next(categories, "other")] += event.self_cpu_time_total
    return {
        category: microseconds[category] / _STEP_COUNT / 1e6 for category in (*_CATEGORIES, "other")
    }


def main() -> None:
    reuse_memory()
    with TemporaryDirectory() as temporary_directory:
        table = pd.DataFrame(
            {"backbone": backbone.label, "precision": precision}
            | _profile_steps(build_paper_trainer(backbone, precision))
            for backbone in list_backbones(Path(temporary_directory))
            for precision in list_precisions()
        )
    table.to_csv("reports/profile.csv", index=False, float_format="%.3f")
    print(table.round(3).to_string(index=False))


if __name__ == "__main__":
    main()
