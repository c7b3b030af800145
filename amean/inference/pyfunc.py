"""A saved model as an MLflow model. MLflow calls `_load_pyfunc`, so nothing is pickled."""

import base64
import io
import os
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from amean.data.image_set import build_unreadable_error, decode_chunks
from amean.data.images import ImageSource
from amean.data.value_ranges import measure_value_ranges
from amean.errors import DataError
from amean.hardware import choose_hardware
from amean.inference.model import Model
from amean.inference.predictions import Prediction, build_predictions

_REQUIREMENTS = (
    "filelock", "mlflow", "pandas", "pillow", "rich", "safetensors", "timm", "torch",
    "torchvision",
)  # fmt: skip
_SERVING_VARIABLE = "_MLFLOW_IS_IN_SERVING_ENVIRONMENT"


def _get_column_types(model: Model) -> dict[str, str]:
    """The MLflow type of each column that `predict` returns."""
    columns = {"label": "string", "confidence": "double"}
    if model.description.uncertainty:
        columns |= {"source_only_label": "string", "unknown_score": "double"}
    return columns


def write_mlflow_model(model: Model, directory: Path) -> None:
    """The directory carries this library's code, so loading it needs no amean installed."""
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    # MLflow enforces an input schema as either columns or tensors, and the model takes both.
    columns = _get_column_types(model)
    outputs = Schema([ColSpec(column_type, name) for name, column_type in columns.items()])
    with TemporaryDirectory() as temporary_directory:
        model.save(Path(temporary_directory, "model"))
        mlflow.pyfunc.save_model(
            os.fspath(directory),
            signature=ModelSignature(outputs=outputs),
            loader_module=__name__,
            data_path=os.path.join(temporary_directory, "model"),
            code_paths=[os.fspath(Path(__file__).parents[1])],
            pip_requirements=[
                f"{name}=={version(name).partition('+')[0]}" for name in _REQUIREMENTS
            ],
        )


def _parse_image(item: Any) -> ImageSource:
    """Accept pixels, an image file's bytes or their base64, or, except in a server, a path."""
    if isinstance(item, bytes):
        return io.BytesIO(item)
    if isinstance(item, str | os.PathLike):
        is_served = os.environ.get(_SERVING_VARIABLE, "").lower() == "true"
        if not is_served and os.path.exists(item):
            return Path(item)
        try:
            return io.BytesIO(base64.b64decode("".join(str(item).split()), validate=True))
        except ValueError:
            expected = "base64" if is_served else "an existing path or base64"
            raise DataError(
                f"expected {expected} of an image file, got {str(item)[:80]!r}"
            ) from None
    if isinstance(item, Image.Image):
        return item
    pixels = np.asarray(item)
    if pixels.dtype == np.uint16 and pixels.ndim == 2:
        return pixels
    is_image = pixels.dtype.kind in "iu" and pixels.ndim in (2, 3) and pixels.size
    if not (is_image and pixels.min() >= 0 and pixels.max() <= 255):
        raise DataError("an image must be (H, W, 3) integers from 0 to 255")
    return pixels.astype(np.uint8, copy=False)


def _split_input(model_input: Any) -> list[Any]:
    """Return the images of a batch, of a table's first column, or the input if it is one image."""
    if isinstance(model_input, dict):
        model_input = next(iter(model_input.values()), [])
    if isinstance(model_input, pd.DataFrame):
        model_input = model_input.iloc[:, 0]
    if isinstance(model_input, np.ndarray) and model_input.ndim == 0:
        model_input = model_input.item()
    if isinstance(model_input, str | bytes | os.PathLike | Image.Image):
        return [model_input]
    items = list(model_input)
    shape: tuple[int, ...] = np.shape(items[0]) if items else ()
    # A row of one image is (W,) or (W, C). A gray image of a batch is wider than 4 pixels.
    is_pixel_row = len(shape) == 1 or (len(shape) == 2 and shape[1] <= 4)
    return [model_input] if is_pixel_row else items


class _Predictor:
    def __init__(self, directory: Path) -> None:
        self.hardware = choose_hardware()
        self.model = self.hardware.move_module(Model.load(directory))

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """Take one, or a batch, of the images that `_parse_image` accepts."""
        image_sources = [_parse_image(item) for item in _split_input(model_input)]
        description = self.model.description
        rows: list[Prediction] = []
        for chunk in decode_chunks(
            image_sources,
            description.preprocessing.image_size,
            description.preprocessing.decoder_version,
            measure_value_ranges(image_sources, description.preprocessing.value_ranges),
        ):
            numbered = enumerate(chunk, len(rows))
            if bad := {f"input {i}": str(x) for i, x in numbered if isinstance(x, DataError)}:
                raise build_unreadable_error(bad, "Leave them out.")
            outputs = self.model.classify(torch.from_numpy(np.array(chunk)), self.hardware)
            rows += build_predictions(description, [""] * len(chunk), outputs)
        return pd.DataFrame(rows, columns=Prediction._fields)[list(_get_column_types(self.model))]


def _load_pyfunc(path: str) -> _Predictor:
    return _Predictor(Path(path))
