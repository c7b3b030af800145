"""`amean tune SOURCE TARGET`: a study on a user's own images, without a project."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from amean.commands import auto_config
from amean.commands.init import get_template_directory
from amean.commands.inputs import list_inputs
from amean.commands.temporary_files import open_temporary_directory
from amean.commands.tune import attach_study_figures
from amean.config.loading import load_params
from amean.config.params import Data, MethodGridSpec, Preset
from amean.config.schema import apply_overrides
from amean.config.settings import Recipe
from amean.data.domain import Domain, Split
from amean.data.store import PreparedDataset, write_prepared_dataset
from amean.executors.dispatch import choose_job_hardware
from amean.progress import console
from amean.tuning.study import run_study

_PRESET = "tune"
"""It names the MLflow experiment, and is the default prefix of the study's name."""


def tune_images(
    source: Path,
    target: Path,
    tune_options: Mapping[str, object],
    backbone_name: str | None,
    weights: Path | None,
    skip_unreadable: bool,
) -> dict[str, Any]:
    """Tune under the schedule that `adapt` would choose, and return the study's record.

    Args:
        tune_options: overrides of the `tune` section of the default `params.yaml`.
    """
    params = load_params(get_template_directory() / "params.yaml")
    tune = apply_overrides(params.tune, tune_options, "tune")
    source_listing, target_listing, *_ = list_inputs(source, target)
    for note in (*source_listing.notes, *target_listing.notes):
        console.print(note)
    source_images, target_images = source_listing.image_sources, target_listing.image_sources
    weights = weights and weights.resolve()
    backbone = auto_config.choose_backbone(backbone_name, None, weights, source_images)
    image_size = auto_config.choose_size(backbone, [*source_images, *target_images])
    hardware = choose_job_hardware(params)
    schedule = auto_config.choose_schedule(Recipe(backbone.family), len(source_images), hardware)
    preset = Preset(
        data=Data(benchmark="folders", image_size=image_size, unlabelled=["target"]),
        grid=[MethodGridSpec(backbone=backbone.label, seeds=[0])],
        # The number of domains in the target is unknown.
        defaults={params.schedule: {**schedule, "amean.k": "auto"}},
    )
    params = replace(
        params,
        preset=_PRESET,
        presets={_PRESET: preset},
        weights={backbone.name: backbone.weights},
        tune=replace(tune, sources=[], backbone=None),
    )
    domains = {
        "source": Domain(Split(source_images, source_listing.labels)),
        "target": Domain(Split(target_images, [])),
    }
    with open_temporary_directory() as directory:
        write_prepared_dataset(directory, domains, image_size, skip_unreadable)
        record = run_study(params, PreparedDataset(directory), "source")
    return attach_study_figures(params, record)
