"""The default training schedules, by backbone family."""

from typing import get_args

import pandas as pd

from amean.config.defaults import get_default_training
from amean.config.settings import Family, Recipe, Schedule


def _describe_schedule(recipe: Recipe) -> str:
    train = get_default_training(recipe)
    optimizer = {"adam": "Adam", "sgd": "SGD"}[train.optimizer]
    source_phase = f", {train.source_part:.0%} source only" if train.source_part else ""
    return (
        f"{train.steps:,} steps of {train.batch_size} + {train.batch_size}{source_phase}; "
        f"{optimizer} {train.lr:g}, {train.lr_schedule}"
    )


def build_table() -> pd.DataFrame:
    return pd.DataFrame(
        {"Backbone": family}
        | {f"`{name}`": _describe_schedule(Recipe(family, name)) for name in get_args(Schedule)}
        for family in get_args(Family)
    )
