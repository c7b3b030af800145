"""Store a run's per-image predictions compactly in its JSON record."""

import base64
import zlib

import numpy as np


def encode_predictions(class_indices: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(class_indices.astype("<u4").tobytes())).decode()


def decode_predictions(text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<u4")
