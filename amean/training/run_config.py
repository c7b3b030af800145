"""The configuration of a run: everything that determines it, except its data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from amean.config.defaults import get_default_training
from amean.config.schema import apply_overrides, require_known
from amean.config.settings import Backbone, Recipe, TrainSettings
from amean.errors import ConfigError
from amean.methods import get_method_class


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    method: str
    backbone: Backbone
    recipe: Recipe
    train: TrainSettings
    settings: Any
    """An instance of the method's `Settings`."""
    seed: int

    @property
    def uses_estimator(self) -> bool:
        """Whether the method is `BlendedTargetClassifier`, with no network to train."""
        return self.method == "amean_plus" and self.backbone.mode == "frozen"

    def describe(self) -> dict[str, Any]:
        """Return the configuration as a flat mapping of plain values."""
        named = {"method": self.method, "backbone": self.backbone.label, "seed": self.seed}
        sections = {"train": self.train, self.method: self.settings}
        return named | {
            "schedule": self.recipe.schedule,
            **{f"{s}.{k}": v for s, values in sections.items() for k, v in asdict(values).items()},
        }


def build_run_config(
    method: str,
    backbone: Backbone,
    recipe: Recipe | None = None,
    *,
    seed: int = 0,
    overrides: Mapping[str, object] | None = None,
) -> RunConfig:
    """Apply validated `overrides` to the defaults, with keys such as `train.lr` and `amean.k`."""
    recipe = recipe or Recipe(backbone.family)
    defaults = get_method_class(method).defaults(recipe)
    sections: dict[str, dict[str, object]] = {"train": {}, method: {}}
    for dotted, value in (overrides or {}).items():
        section, _, key = dotted.partition(".")
        require_known(section, sections, dotted, "section")
        sections[section][key] = value
    return RunConfig(
        method=method,
        backbone=backbone,
        recipe=recipe,
        train=apply_overrides(get_default_training(recipe), sections["train"], "train"),
        settings=apply_overrides(defaults, sections[method], method),
        seed=seed,
    )


def build_baseline_config(config: RunConfig) -> RunConfig:
    """Source-only, with the backbone, seed and schedule of `config`."""
    baseline = build_run_config("source_only", config.backbone, seed=config.seed)
    return replace(baseline, train=config.train)


def reject_explicit_partition(overrides: Mapping[str, object]) -> None:
    if overrides.get("amean.partition") == "explicit":
        raise ConfigError(
            "amean.partition: explicit reads domain labels, so only an ablation may use it"
        )
