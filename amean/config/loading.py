"""Read and validate `params.yaml`, as YAML 1.2 and with DVC's library."""

import re
from pathlib import Path
from typing import get_args

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from amean.config.defaults import get_default_training
from amean.config.params import AblationSpec, MethodGridSpec, Params, Preset, Tune
from amean.config.schema import apply_overrides, parse_dataclass, require_known
from amean.config.settings import Backbone, Recipe, Schedule
from amean.errors import ConfigError


def load_params(path: Path = Path("params.yaml")) -> Params:
    """Read `path`, and run every check that needs neither torch nor the data."""
    if not path.is_file():
        raise ConfigError(f"{path} not found: run this in a project, or make one with `amean init`")
    try:
        values = YAML(typ="safe", pure=True).load(path)
    except (YAMLError, ValueError) as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None
    params = parse_dataclass(Params, values, "")
    require_known(params.preset, params.presets, "preset", "preset")
    apply_overrides(get_default_training(Recipe("lenet")), params.train, "train")
    methods = ["source_only", *params.method_overrides]
    for name, preset in params.presets.items():
        if not re.fullmatch(r"[\w-]+", name):
            raise ConfigError(f"presets.{name}: a name takes letters, digits, - and _ only")
        _validate_preset(preset, methods, f"presets.{name}")
    _validate_tune(params.tune, methods)
    return params


def _validate_preset(preset: Preset, methods: list[str], key_path: str) -> None:
    if not preset.grid:
        raise ConfigError(f"{key_path}.grid: needs at least one block")
    domains = preset.data.domains
    if domains is not None and not 2 <= len(set(domains)) == len(domains):
        raise ConfigError(f"{key_path}.data.domains: expected two or more different domains")
    if preset.data.unlabelled and preset.data.benchmark != "folders":
        raise ConfigError(f"{key_path}.data.unlabelled: only `folders` has unlabelled domains")
    for schedule, overrides in preset.defaults.items():
        require_known(schedule, get_args(Schedule), f"{key_path}.defaults", "schedule")
        for key in overrides:
            section = key.partition(".")[0]
            require_known(section, ["train", *methods], f"{key_path}.defaults", "section")
    for section, blocks in (("grid", preset.grid), ("ablate", preset.ablate)):
        for index, block in enumerate(blocks):
            block_path = f"{key_path}.{section}[{index}]"
            Backbone.parse(block.backbone, f"{block_path}.backbone")
            for name, value in vars(block).items():
                if value == [] and name != "methods":
                    raise ConfigError(f"{block_path}.{name}: must not be empty")
            if isinstance(block, AblationSpec):
                require_known(block.method, methods, f"{block_path}.method", "method")
            if isinstance(block, MethodGridSpec) and block.methods != "all":
                for method in block.methods:
                    require_known(method, methods, f"{block_path}.methods", "method")


def _validate_tune(tune: Tune, methods: list[str]) -> None:
    require_known(tune.method, methods, "tune.method", "method")
    if tune.backbone:
        Backbone.parse(tune.backbone, "tune.backbone")
    if not tune.space:
        raise ConfigError("tune.space: must not be empty")
    for name, dimension in tune.space.items():
        key_path, low, high = f"tune.space.{name}", dimension.low, dimension.high
        if dimension.choices and low is None and high is None:
            continue
        if dimension.choices or low is None or high is None or low >= high:
            raise ConfigError(f"{key_path}: expected either choices, or low below high")
        if dimension.log and low <= 0:
            raise ConfigError(f"{key_path}.low: must be above 0 on a log scale")
