"""The schema of `params.yaml`."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from amean.config.schema import Count, Range, Seed, Weight
from amean.config.settings import Backbone, Precision, Schedule

Overrides = dict[str, Any]
Objective = Literal[
    "reference", "agreement", "information", "nuclear_norm", "blend", "source", "oracle"
]


@dataclass(frozen=True, kw_only=True)
class Data:
    benchmark: str
    image_size: Annotated[int, Range(8, 1024)]
    domains: list[str] | None = None
    unlabelled: list[str] = field(default_factory=list)
    """Domains of `folders` that are any tree of images. They can be tuned on, but not scored."""
    skip_unreadable: bool = False


@dataclass(frozen=True, kw_only=True)
class GridSpec:
    """Runs on one backbone. Source-only is always among them, because the gain needs it."""

    backbone: str
    seeds: list[Seed]
    sources: list[str] | Literal["all"] = "all"


@dataclass(frozen=True, kw_only=True)
class MethodGridSpec(GridSpec):
    methods: list[str] | Literal["all"] = "all"
    settings: list[Literal["mtda", "btda"]] = field(default_factory=lambda: ["mtda", "btda"])


@dataclass(frozen=True, kw_only=True)
class AblationSpec(GridSpec):
    variants: dict[str, Overrides]
    """Each variant's overrides of the method's settings, or of dotted keys like `train.steps`."""
    method: str = "amean"


@dataclass(frozen=True, kw_only=True)
class TunedSettings:
    """The output of `amean tune --apply`. It applies to the runs that match every scope field."""

    study: str
    method: str
    backbone: str
    schedule: Schedule
    source: str | None = None
    """None applies the settings to every source."""
    settings: Overrides


@dataclass(frozen=True, kw_only=True)
class Preset:
    data: Data
    grid: list[MethodGridSpec]
    ablate: list[AblationSpec] = field(default_factory=list)
    defaults: dict[str, Overrides] = field(default_factory=dict)
    """By schedule, the preset's own defaults under dotted keys such as `amean.gamma`."""
    tuned: list[TunedSettings] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Dimension:
    """A range, or a list of choices."""

    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    relative: bool | Literal["steps"] = False
    """Whether `low` and `high` are multiples of the default, or of `train.steps`."""
    choices: list[Any] | None = None

    @property
    def extremes(self) -> list[Any]:
        return self.choices or [self.low, self.high]

    def __contains__(self, value: object) -> bool:
        if self.low is None or self.high is None:
            return value in self.extremes
        if isinstance(self.low, int) and isinstance(self.high, int):
            return isinstance(value, int) and self.low <= value <= self.high
        return isinstance(value, int | float) and self.low <= value <= self.high


@dataclass(frozen=True, kw_only=True)
class Tune:
    sources: list[str]
    study: str | None
    storage: str | None
    method: str
    backbone: str | None
    objective: Objective
    sampler: Literal["tpe", "random"]
    prune: bool
    margin: Weight
    trials: Count
    jobs: Annotated[int, Range(1, 1024)]
    seed: Seed
    space: dict[str, Dimension]


@dataclass(frozen=True, kw_only=True)
class Params:
    preset: str
    schedule: Schedule
    data_dir: str
    download: bool
    weights: dict[str, str | None]
    device: str
    precision: Precision
    workers: Annotated[int, Range(1, 1024)] | Literal["auto"]
    executor: Literal["local", "slurm"] = "local"
    slurm: dict[str, Any] = field(default_factory=dict)
    """Options of submitit's `SlurmExecutor`."""
    oracle_settings: bool
    train: Overrides
    amean: Overrides
    amean_plus: Overrides = field(default_factory=dict)
    baselines: dict[str, Overrides]
    tune: Tune
    presets: dict[str, Preset]

    @property
    def active_preset(self) -> Preset:
        return self.presets[self.preset]

    @property
    def method_overrides(self) -> dict[str, Overrides]:
        """The section of each method that adapts, in the order of the reports."""
        return self.baselines | {"amean": self.amean, "amean_plus": self.amean_plus}

    def get_key_path(self, section: str) -> str:
        """Return the dotted path, in `params.yaml`, of `train` or of a method's section."""
        return f"baselines.{section}" if section in self.baselines else section

    def remove_tuned_settings(self) -> "Params":
        preset = replace(self.active_preset, tuned=[])
        return replace(self, presets=self.presets | {self.preset: preset})

    def resolve_backbone(self, label: str) -> Backbone:
        parsed = Backbone.parse(label)
        return Backbone(parsed.name, parsed.mode, self.weights.get(parsed.name))
