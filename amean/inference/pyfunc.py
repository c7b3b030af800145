"""A saved model as an MLflow model. MLflow calls `_load_pyfunc`, so nothing is pickled."""

import base64
import io
import os
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from amean.data.image_set import build_unreadable_error, decode_chunks
from amean.data.images import ImageSource
from amean.data.value_ranges import measure_value_ranges
from amean.errors import DataError
from amean.hardware import choose_hardware
from amean.inference.loading import load_model_directory
from amean.inference.model import Model
from amean.inference.predictions import Prediction, build_predictions
from amean.uncertainty.drift import DriftDetector

_CHUNK_SIZE = 512
_REQUIREMENTS = (
    "filelock", "mlflow", "pandas", "pillow", "rich", "safetensors", "timm", "torch",
    "torchvision",
)  # fmt: skip
_SERVING_VARIABLE = "_MLFLOW_IS_IN_SERVING_ENVIRONMENT"


def _get_column_types(model: Model) -> dict[str, str]:
    """The MLflow type of each column that `predict` returns."""
    columns = {"label": "string", "confidence": "double"}
    if model.metadata.uncertainty:
        columns |= {"source_only_label": "string", "unknown_score": "double"}
    if model.metadata.acceptance_threshold is not None:
        columns["accepted"] = "boolean"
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
        self.model = self.hardware.move_module(load_model_directory(directory))

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """Take one, or a batch, of the images that `_parse_image` accepts, or embeddings."""
        metadata, detector = self.model.metadata, DriftDetector()
        rows: list[Prediction] = []
        for samples in self._iterate_samples(model_input):
            outputs = self.model.classify(samples, self.hardware)
            detector.update(outputs)
            rows += build_predictions(metadata, [""] * len(samples), outputs)
        frame = pd.DataFrame(rows, columns=Prediction._fields)
        if (drift := detector.compute_drift()) and drift.detected:
            frame["accepted"] = False
        return frame[list(_get_column_types(self.model))]

    def _iterate_samples(self, model_input: Any) -> Iterator[np.ndarray]:
        preprocessing, spec = self.model.metadata.preprocessing, self.model.metadata.features
        if spec and self.model.takes_embeddings:
            rows = (
                model_input["embedding"]
                if isinstance(model_input, pd.DataFrame | dict)
                else model_input
            )
            embeddings = np.atleast_2d(np.array(list(rows), dtype=np.float32))
            if embeddings.shape[1:] != (spec.feature_dim,) or not np.isfinite(embeddings).all():
                raise DataError(
                    f"expected finite embeddings of shape (N, {spec.feature_dim}), "
                    f"got {embeddings.shape}"
                )
            yield from np.split(embeddings, range(_CHUNK_SIZE, len(embeddings), _CHUNK_SIZE))
            return
        image_sources, start = [_parse_image(item) for item in _split_input(model_input)], 0
        ranges = measure_value_ranges(image_sources, preprocessing.value_ranges)
        decoder = preprocessing.image_size, preprocessing.decoder_version, ranges
        for chunk in decode_chunks(image_sources, *decoder):
            numbered = enumerate(chunk, start)
            if bad := {f"input {i}": str(x) for i, x in numbered if isinstance(x, DataError)}:
                raise build_unreadable_error(bad, "Leave them out.")
            start += len(chunk)
            yield np.array(chunk)


def _load_pyfunc(path: str) -> _Predictor:
    return _Predictor(Path(path))
