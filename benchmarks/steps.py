"""AMEAN's joint step under the published settings, against the reference step."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import cast

import torch

from amean.config.settings import Backbone, Compilation, Precision, Recipe
from amean.hardware import choose_hardware
from amean.methods.amean import Amean
from amean.networks.build import get_stored_size
from amean.training.run_config import build_run_config
from amean.training.trainer import Trainer
from benchmarks.reference_step import ReferenceStep
from benchmarks.synthetic_data import make_noise_task, write_random_resnet
from benchmarks.timing import Job, Row, time_jobs


def build_paper_trainer(
    backbone: Backbone, precision: Precision, compilation: Compilation = "auto"
) -> Trainer:
    recipe, hardware = Recipe(backbone.family, "paper", 4), choose_hardware(precision=precision)
    overrides = {
        "amean.scheme": "joint",
        "amean.meta_learner": "light",
        "train.compile": compilation,
    }
    config = build_run_config("amean", backbone, recipe, overrides=overrides)
    task = make_noise_task(400, get_stored_size(backbone), hardware.device)
    return Trainer(task, config, hardware)


def list_backbones(temporary_directory: Path) -> list[Backbone]:
    resnet = Backbone("resnet50", "fine-tuned", str(write_random_resnet(temporary_directory)))
    return [Backbone.parse("lenet"), Backbone.parse("convnet"), resnet]


def list_precisions() -> list[Precision]:
    """Return fp32, and bf16 if the hardware computes it natively."""
    return ["fp32", "bf16"] if choose_hardware().bf16 else ["fp32"]


def _build_step(backbone: Backbone, precision: Precision, compilation: Compilation) -> Job:
    return build_paper_trainer(backbone, precision, compilation).train_step


def _build_reference_step(backbone: Backbone, precision: str) -> Job:
    method = cast(Amean, build_paper_trainer(backbone, "fp32").method)
    torch.backends.cudnn.allow_tf32 = precision != "fp32"
    return ReferenceStep(method, bf16=precision == "bf16").train_step


def iterate_rows(temporary_directory: Path) -> Iterator[Row]:
    device_type = choose_hardware().device.type
    # A comparison is amean's precision and `train.compile`, and the reference step's precision.
    comparisons: list[tuple[Precision, Compilation, str]] = [("fp32", "auto", "fp32")]
    if "bf16" in list_precisions():
        comparisons += [("bf16", "auto", "bf16"), ("bf16", "auto", "fp32")]
        if device_type == "cuda":  # TF32 convolutions are PyTorch's default
            comparisons += [("bf16", "auto", "tf32"), ("bf16", "none", "bf16")]
    variants = list(dict.fromkeys(comparison[:2] for comparison in comparisons))
    references = list(dict.fromkeys(comparison[2] for comparison in comparisons))
    for backbone in list_backbones(temporary_directory):
        setups = [partial(_build_step, backbone, *variant) for variant in variants]
        setups += [partial(_build_reference_step, backbone, name) for name in references]
        if device_type == "cpu":
            times = time_jobs(setups, repeat_count=8 if backbone.name == "lenet" else 1)
        else:
            times = time_jobs(setups, repeat_count=10, warmup_count=5)
        seconds = dict(zip([*variants, *references], times, strict=True))
        for precision, compilation, reference in comparisons:
            suffix = ", eager" if compilation == "none" else ""
            case = f"AMEAN step, {backbone.label}, {precision}{suffix}"
            baseline = f"plain step, {reference}"
            yield case, baseline, seconds[reference], seconds[precision, compilation]
