"""No adaptation. The target does not even enter BatchNorm's statistics."""

from dataclasses import dataclass

from amean.config.settings import Recipe
from amean.methods.base import Method


@dataclass(frozen=True)
class Settings:
    pass


class SourceOnly(Method[Settings]):
    capturable = True

    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return Settings()

    def uses_target(self, step: int) -> bool:
        return False


METHOD = SourceOnly
