"""Blending-target domain adaptation: `adapt`, then `predict` or `export`."""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"
__all__ = [
    "AmeanError",
    "BlendedTargetClassifier",
    "adapt",
    "embed",
    "evaluate",
    "export",
    "load_model",
    "predict",
    "read_image",
    "update",
]

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# epoll raises OverflowError for a timeout of 2^31 ms or more, which fails every download.
_MAX_TIMEOUT_SECONDS = 2**31 // 1000
for _name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if os.environ.get(_name, "").isdecimal():
        os.environ[_name] = str(min(int(os.environ[_name]), _MAX_TIMEOUT_SECONDS))

if TYPE_CHECKING:
    from amean.commands.adapt import adapt
    from amean.commands.embed import embed
    from amean.commands.evaluate import evaluate
    from amean.commands.export import export
    from amean.commands.load_model import load_model
    from amean.commands.predict import predict
    from amean.commands.update import update
    from amean.data.images import read_image
    from amean.errors import AmeanError
    from amean.estimator.classifier import BlendedTargetClassifier


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes seconds to load, and `amean --help` needs none of it."""
    if name not in __all__:
        raise AttributeError(f"module 'amean' has no attribute {name!r}")
    modules = {
        "AmeanError": "amean.errors",
        "BlendedTargetClassifier": "amean.estimator.classifier",
        "read_image": "amean.data.images",
    }
    module = modules.get(name, f"amean.commands.{name}")
    return getattr(importlib.import_module(module), name)
