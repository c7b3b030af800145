"""Resolve and validate `adapt`'s training options, before any image is decoded."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from amean.commands import auto_config
from amean.config.schema import Seed, validate_value
from amean.config.settings import Backbone
from amean.data.listing import Listing
from amean.errors import ConfigError
from amean.hardware import Hardware
from amean.methods import get_method_class, list_method_names
from amean.networks import siglip
from amean.networks.pretrained import validate_backbone
from amean.progress import console
from amean.training.run_config import RunConfig, build_run_config, reject_explicit_partition


@dataclass(frozen=True)
class Request:
    method: str
    backbone: Backbone
    needs_backbone_trial: bool
    """Whether `backbone` is only what the image size suggests."""
    seed: int
    overrides: dict[str, object]
    """The user's own settings. They take precedence over `study_settings`."""
    study_settings: Mapping[str, object]

    def build_config(self, backbone: Backbone, schedule: Mapping[str, object]) -> RunConfig:
        overrides = {**schedule, **self.study_settings, **self.overrides}
        return build_run_config(self.method, backbone, seed=self.seed, overrides=overrides)


def _select_study_settings(
    study: str, settings: Mapping[str, object], method: str
) -> dict[str, object]:
    """Omit the settings of the study's method, if `method` is another one."""
    other_methods = set(list_method_names()) - {method}
    omitted = [key for key in settings if key.partition(".")[0] in other_methods]
    if omitted:
        console.print(f"Settings of {study} that {method} lacks are unused: {', '.join(omitted)}")
    return {key: value for key, value in settings.items() if key not in omitted}


def resolve_request(
    source: Listing,
    hardware: Hardware,
    *,
    study: str | None,
    method: str | None,
    backbone: str | None,
    frozen: bool | None,
    weights: Path | None,
    k: int | Literal["auto"] | None,
    steps: int | None,
    seed: int,
    settings: Mapping[str, object],
    has_descriptions: bool,
) -> Request:
    study_settings: Mapping[str, object] = {}
    if study is not None:
        from amean.tuning.results import load_study_result

        best = load_study_result(study)
        method = method or best.method
        study_settings = _select_study_settings(study, best.settings, method)
        if backbone is None:
            backbone, frozen = best.backbone, best.frozen if frozen is None else frozen
            weights = weights or (Path(best.weights) if best.weights else None)
    method = auto_config.choose_method(method, settings)
    pretrained = auto_config.get_default_pretrained(hardware)
    if spec := source.embedding_spec:
        selected = auto_config.choose_embedding_backbone(spec)
        if backbone not in (None, selected.name) or weights or frozen is False:
            raise ConfigError(
                "the inputs are embeddings: omit --backbone, --weights and --fine-tune"
            )
        backbone = selected.name
    else:
        if backbone is None and (has_descriptions or method == "zero_shot"):
            backbone = pretrained.name
        selected = auto_config.choose_backbone(
            backbone, frozen, weights, source.image_sources, pretrained
        )
        if selected.mode != "scratch" and selected.name not in siglip.IMAGE_SIZES:
            validate_backbone(selected)
    if has_descriptions and not siglip.supports_zero_shot(selected):
        raise ConfigError(
            f"--class-descriptions needs a text encoder, which {selected.label} lacks: "
            "use siglip2_base, frozen"
        )
    if not get_method_class(method).supports_backbone(selected):
        raise ConfigError(f"the method {method} does not support the backbone {selected.label}")
    shorthands = {"train.steps": steps, f"{method}.k": k}
    for key, value in shorthands.items():
        if value is not None and settings.get(key, value) != value:
            option = key.partition(".")[2]
            raise ConfigError(f"--{option} {value} conflicts with --set {key}={settings[key]}")
    options = {**shorthands, **settings}
    overrides = {key: value for key, value in options.items() if value is not None}
    reject_explicit_partition(overrides)
    needs_trial = backbone is None and frozen is None and weights is None
    seed = validate_value(Seed, seed, "seed")
    request = Request(method, selected, needs_trial, seed, overrides, study_settings)
    request.build_config(selected, {})  # validates the overrides
    return request
