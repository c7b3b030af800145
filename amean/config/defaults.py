"""Resolve the built-in defaults, which `defaults.toml` holds by schedule and backbone family."""

import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from amean.config.schema import parse_dataclass
from amean.config.settings import Recipe, TrainSettings


@cache
def _load_tables() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def iterate_tables(section: str, recipe: Recipe) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and values of each table that applies, in increasing order of precedence."""
    tables = _load_tables().get(section, {})
    if "extends" in tables:
        yield from iterate_tables(tables["extends"], recipe)
    for schedule in ("any", recipe.schedule):
        for backbones in ("all", "small" if recipe.small else "pretrained", recipe.family):
            if values := tables.get(schedule, {}).get(backbones):
                yield f"{section}.{schedule}.{backbones}", values


def load_defaults[T](settings_class: type[T], section: str, recipe: Recipe) -> T:
    """Build `settings_class` from the tables of `section`, over its own field defaults."""
    tables = iterate_tables(section, recipe)
    values = {key: value for _, table in tables for key, value in table.items()}
    return parse_dataclass(settings_class, values, section)


def get_default_training(recipe: Recipe) -> TrainSettings:
    return load_defaults(TrainSettings, "train", recipe)
