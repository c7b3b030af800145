"""Build dataclasses from plain values, with errors that name the key."""

import dataclasses
import datetime
import difflib
import math
import types
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from amean.errors import ConfigError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf
    low_inclusive: bool = True

    def contains(self, value: float) -> bool:
        return self.low < value <= self.high or (self.low_inclusive and value == self.low)

    def __str__(self) -> str:
        low = f"{'at least' if self.low_inclusive else 'above'} {self.low:,}"
        return low if self.high == math.inf else f"{low} and at most {self.high:,}"


Count = Annotated[int, Range(1, 100_000_000)]
Seed = Annotated[int, Range(0, 2**31 - 1)]
Weight = Annotated[float, Range(0)]
Positive = Annotated[float, Range(0, low_inclusive=False)]
Fraction = Annotated[float, Range(0, 1)]

_KEYWORDS = (
    dict.fromkeys(("true", "yes", "on"), True)
    | dict.fromkeys(("false", "no", "off"), False)
    | dict.fromkeys(("null", "~", ""))
)
_TYPE_NAMES = {
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
    types.NoneType: "null",
}


def require_known(name: object, known: Collection[str], key_path: str, noun: str = "key") -> None:
    """Reject a name outside `known`, suggesting the nearest one."""
    if name not in known:
        matches = difflib.get_close_matches(str(name), list(known), n=1)
        hint = (
            f"did you mean {matches[0]}?"
            if matches
            else f"choose from: {', '.join(known) or 'none'}"
        )
        raise ConfigError(f"{key_path}: unknown {noun} {name!r}; {hint}")


def parse_dataclass[T](dataclass_type: type[T], values: object, key_path: str) -> T:
    """Build `dataclass_type` from a mapping. `key_path` is the mapping's dotted key."""
    if not isinstance(values, Mapping):
        raise ConfigError(f"{key_path or 'params'}: expected a mapping, got {values!r}")
    hints = get_type_hints(dataclass_type, include_extras=True)
    prefix = f"{key_path}." if key_path else ""
    for name in values:
        require_known(name, hints, f"{prefix}{name}")
    for field in dataclasses.fields(dataclass_type):  # type: ignore[arg-type]
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in values:
            raise ConfigError(f"{prefix}{field.name}: missing")
    return dataclass_type(
        **{name: validate_value(hints[name], v, prefix + name) for name, v in values.items()}
    )


def apply_overrides[T](base: T, overrides: Mapping[str, object], key_path: str) -> T:
    """Replace fields of the dataclass `base`. A null keeps the field as it is."""
    hints, validated = get_type_hints(type(base), include_extras=True), {}
    for name, value in overrides.items():
        require_known(name, hints, f"{key_path}.{name}")
        if value is not None:
            validated[name] = validate_value(hints[name], value, f"{key_path}.{name}")
    return type(base)(**vars(base) | validated)


def validate_value(hint: Any, value: Any, key_path: str) -> Any:
    """Return `value` as the type `hint`, or raise a `ConfigError` that names `key_path`."""
    options = get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)
    option = next((option for option in options if _matches_type(option, value)), None)
    if option is None and str in options and type(value) in (int, datetime.date):
        return str(value)  # an unquoted name, such as 2023
    if option is None:
        raise ConfigError(
            f"{key_path}: expected {' or '.join(map(_describe_type, options))}, got {value!r}"
        )
    origin, args = get_origin(option), get_args(option)
    if origin is Annotated:
        if not args[1].contains(value):
            raise ConfigError(f"{key_path}: must be {args[1]}, got {value!r}")
        return args[0](value)
    if origin is list:
        return [validate_value(args[0], item, f"{key_path}[{i}]") for i, item in enumerate(value)]
    if origin is dict:
        return {
            str(key): validate_value(args[1], item, f"{key_path}.{key}")
            for key, item in value.items()
        }
    if isinstance(option, type) and dataclasses.is_dataclass(option):
        return parse_dataclass(option, value, key_path)
    return value


def _get_base_type(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        return get_args(hint)[0]
    return dict if dataclasses.is_dataclass(hint) else get_origin(hint) or hint


def _matches_type(hint: Any, value: Any) -> bool:
    kind = _get_base_type(hint)
    if kind is Literal:
        return value in get_args(hint)
    if kind is float:
        return type(value) in (int, float) and math.isfinite(value)
    return kind is Any or type(value) is kind


def _describe_type(hint: Any) -> str:
    kind = _get_base_type(hint)
    return " or ".join(get_args(hint)) if kind is Literal else _TYPE_NAMES[kind]


def parse_scalar(text: str) -> Any:
    """Parse a command-line value as a number, a boolean or null; anything else stays text."""
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    return _KEYWORDS.get(text.strip().lower(), text.strip())
