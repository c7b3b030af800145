"""Resolve a run's settings from their layers, and validate the params against the methods."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from amean.config.defaults import get_default_training
from amean.config.params import Params
from amean.config.schema import apply_overrides
from amean.config.settings import Backbone, Recipe
from amean.executors.dispatch import choose_job_hardware
from amean.methods import get_method_class
from amean.networks.build import get_stored_size
from amean.pipeline.grid import list_runs
from amean.pipeline.run_spec import RunSpec
from amean.training.run_config import RunConfig, build_run_config, reject_explicit_partition


class Override(NamedTuple):
    value: Any
    kind: Literal["preset", "tuned", "params", "run"]
    origin: str
    """The location of the value, as `amean config` shows it."""


def collect_overrides(params: Params, run: RunSpec) -> dict[str, Override]:
    """Return, by dotted key, the value of highest precedence among those above the defaults."""
    overrides: dict[str, Override] = {}

    def add_layer(values: Mapping[str, Any], kind: Any, origin: str, prefix: str = "") -> None:
        for key, value in values.items():
            section = (prefix + key).partition(".")[0]
            if value is not None and (kind == "run" or section in ("train", run.method)):
                overrides[prefix + key] = Override(value, kind, origin)

    preset, schedule = params.active_preset, params.schedule
    preset_defaults = preset.defaults.get(schedule, {})
    add_layer(preset_defaults, "preset", f"presets.{params.preset}.defaults.{schedule}")
    for tuned in preset.tuned:
        scope = (tuned.method, tuned.backbone, tuned.schedule, tuned.source or run.source)
        if scope == (run.method, run.backbone, schedule, run.source):
            add_layer(tuned.settings, "tuned", f"tuned by {tuned.study}")
    for section, values in {"train": params.train, **params.method_overrides}.items():
        add_layer(values, "params", f"params.yaml: {params.get_key_path(section)}", f"{section}.")
    if run.setting == "mtda":
        add_layer(get_method_class(run.method).mtda_overrides, "run", "MTDA", f"{run.method}.")
    add_layer(run.overrides, "run", f"variant {run.variant}")
    return overrides


def resolve_run_config(params: Params, run: RunSpec) -> RunConfig:
    backbone = params.resolve_backbone(run.backbone)
    recipe = Recipe(backbone.family, params.schedule, sub_targets=len(run.targets))
    values = {key: override.value for key, override in collect_overrides(params, run).items()}
    return build_run_config(run.method, backbone, recipe, seed=run.seed, overrides=values)


def validate_methods(params: Params) -> None:
    """Reject an invalid setting of any method, whether or not the active preset runs it."""
    choose_job_hardware(params)
    recipe = Recipe("lenet")
    defaults: dict[str, object] = {"train": get_default_training(recipe)}
    for method, values in params.method_overrides.items():
        key_path = params.get_key_path(method)
        defaults[method] = get_method_class(method, key_path).defaults(recipe)
        apply_overrides(defaults[method], values, key_path)
        reject_explicit_partition({f"{method}.{key}": value for key, value in values.items()})
    preset = params.active_preset
    for values in (*preset.defaults.values(), *(tuned.settings for tuned in preset.tuned)):
        reject_explicit_partition(values)


def validate_runs(params: Params, domains: Sequence[str]) -> None:
    """Reject a grid that names an unknown domain, backbone or setting."""
    runs = list_runs(params, domains)
    for run in runs:
        resolve_run_config(params, run)
    for label in {run.backbone for run in runs}:
        get_stored_size(Backbone.parse(label))
