"""A module per method. `amean/methods/NAME.py` defines `METHOD`, and is found by its name."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from amean.config.schema import require_known

if TYPE_CHECKING:
    from amean.methods.base import Method


def list_method_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name != "base"]


def get_method_class(name: str, key_path: str = "method") -> "type[Method[Any]]":
    require_known(name, list_method_names(), key_path, "method")
    method_class: type[Method[Any]] = importlib.import_module(f"{__name__}.{name}").METHOD
    return method_class
