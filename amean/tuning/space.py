"""Resolve a study's search space against the schedule and the defaults."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from amean.config.params import Dimension, Params
from amean.config.schema import require_known
from amean.errors import ConfigError
from amean.pipeline.resolution import resolve_run_config
from amean.pipeline.run_spec import RunSpec
from amean.progress import console
from amean.training.run_config import reject_explicit_partition

_STEP_INTERVALS = ("amean.refresh_every", "dirt_t.teacher_every")
"""Every value from `train.steps` upwards gives the same run."""


def _has_no_partition(fixed: Mapping[str, Any]) -> bool:
    return fixed.get("amean.partition") == "none" or fixed.get("amean.k") == 1


def _has_no_vat(fixed: Mapping[str, Any]) -> bool:
    return fixed.get("amean.vat_source_weight") == fixed.get("amean.vat_target_weight") == 0


_IS_INACTIVE: dict[str, Callable[[Mapping[str, Any]], bool]] = {
    "amean.k": _has_no_partition,
    "amean.gamma": _has_no_partition,
    "amean.refresh_every": lambda s: _has_no_partition(s) or s.get("amean.partition") == "static",
    "amean.vat_radius": _has_no_vat,
    "amean.vat_probe": _has_no_vat,
}
"""Predicates on the settings that are not tuned."""


def resolve_space(params: Params, run: RunSpec) -> dict[str, Dimension]:
    """Return validated, absolute ranges, without the settings that cannot change this run."""
    current = resolve_run_config(params, run).describe()
    defaults = resolve_run_config(_remove_overrides(params), run).describe()
    fixed = {name: value for name, value in current.items() if name not in params.tune.space}
    space = {}
    for name, dimension in params.tune.space.items():
        key_path = f"tune.space.{name}"
        require_known(name, [key for key in defaults if "." in key], key_path)
        if dimension.relative:
            unit = current["train.steps"] if dimension.relative == "steps" else defaults[name]
            dimension = _scale_range(dimension, unit, key_path)
        _validate_extremes(params, run, name, dimension)
        if type(defaults[name]) is float and not dimension.choices:
            low, high = map(float, dimension.extremes)
            dimension = replace(dimension, low=low, high=high)
        if name in _STEP_INTERVALS and dimension.high and "train.steps" in fixed:
            dimension = replace(dimension, high=min(dimension.high, fixed["train.steps"]))
        is_empty = not dimension.choices and dimension.extremes[0] >= dimension.extremes[1]
        if is_empty or (name in _IS_INACTIVE and _IS_INACTIVE[name](fixed)):
            console.print(f"{name} is not tuned: in its range, it cannot change this run")
        else:
            space[name] = dimension
    if not space:
        raise ConfigError("tune.space: none of its settings can change this run")
    return space


def _remove_overrides(params: Params) -> Params:
    """Ranges are relative to the defaults, so that applying a result moves no range."""
    return replace(params.remove_tuned_settings(), train={}, amean={}, amean_plus={}, baselines={})


def _scale_range(dimension: Dimension, unit: object, key_path: str) -> Dimension:
    if dimension.choices or not isinstance(unit, int | float) or not unit:
        raise ConfigError(f"{key_path}: cannot be relative to the default, {unit!r}")
    extremes = [factor * unit for factor in dimension.extremes]
    low, high = (max(1, round(value)) if isinstance(unit, int) else value for value in extremes)
    return Dimension(low=low, high=high, log=dimension.log)


def _validate_extremes(params: Params, run: RunSpec, name: str, dimension: Dimension) -> None:
    for value in dimension.extremes:
        try:
            reject_explicit_partition({name: value})
            resolve_run_config(params, replace(run, overrides={name: value}))
        except ConfigError as error:
            raise ConfigError(f"tune.space.{error}") from None
