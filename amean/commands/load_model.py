"""`amean.load_model`: load a model once, and predict with it many times."""

import os

from amean.commands.predict import LoadedModel
from amean.config.settings import Precision


def load_model(
    model: str | os.PathLike[str], *, device: str = "auto", precision: Precision = "auto"
) -> LoadedModel:
    """`model` is a directory that `adapt` wrote, an MLflow run ID or an MLflow URI."""
    return LoadedModel(model, device, precision)
