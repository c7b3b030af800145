"""Reject a command-line option that is repeated with different values."""

from collections.abc import Iterable
from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from amean.config.schema import parse_scalar
from amean.errors import ConfigError


class StrictCommand(TyperCommand):
    """Typer keeps only the last value of a repeated option, unless its type is a list."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        collector = copy(self)
        collector.params = [copy(parameter) for parameter in self.params]
        options = [p for p in collector.params if isinstance(p, TyperOption) and not p.multiple]
        for option in options:
            option.multiple = True
        values = collector.make_parser(ctx).parse_args(list(args))[0]
        for option in options:
            name = "/".join([*option.opts, *option.secondary_opts])
            _require_one_value(name, values.get(option.name or "", ()))
        return super().parse_args(ctx, args)


def _require_one_value(name: str, values: Iterable[object]) -> None:
    if len(distinct := dict.fromkeys(values)) > 1:
        raise ConfigError(
            f"{name} takes one value, and is given {' and '.join(map(repr, distinct))}"
        )


def parse_settings(assignments: Iterable[str], option: str = "--set") -> dict[str, Any]:
    """Parse the `KEY=VALUE` arguments of `option`."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise ConfigError(f"{option} {key}: expected KEY=VALUE")
        value = parse_scalar(text)
        if settings.setdefault(key, value) != value:
            _require_one_value(f"{option} {key}", [str(settings[key]), text])
    return settings
