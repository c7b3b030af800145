"""List the runs and the stages that the params ask for."""

from collections.abc import Iterator, Sequence
from itertools import product

from amean.config.params import GridSpec, MethodGridSpec, Params
from amean.config.schema import require_known
from amean.methods import get_method_class
from amean.pipeline.run_spec import RunSpec


def get_stage_name(params: Params, setting: str, method: str) -> str:
    """A baseline has a stage per setting; any other method has one stage."""
    return f"{setting}-{method}" if method in params.baselines else method


def list_training_stages(params: Params) -> list[str]:
    """Return every training stage of `dvc.yaml`, with or without runs."""
    cells = product(("mtda", "btda"), params.method_overrides)
    names = (get_stage_name(params, *cell) for cell in cells)
    return ["source_only", *dict.fromkeys(names), "ablate"]


def list_runs(params: Params, domains: Sequence[str]) -> list[RunSpec]:
    """Return each run of the active preset once, in the order of the reports."""
    return list(dict.fromkeys(_iterate_runs(params, domains)))


def _iterate_tasks(
    block: GridSpec, domains: Sequence[str]
) -> Iterator[tuple[str, tuple[str, ...], int]]:
    for source, seed in product(domains if block.sources == "all" else block.sources, block.seeds):
        require_known(source, domains, "sources", "domain")
        yield source, tuple(name for name in domains if name != source), seed


def _includes_method(params: Params, block: MethodGridSpec, method: str) -> bool:
    if block.methods != "all":
        return method in block.methods
    return get_method_class(method).supports_backbone(params.resolve_backbone(block.backbone))


def _iterate_runs(params: Params, domains: Sequence[str]) -> Iterator[RunSpec]:
    preset = params.active_preset
    for block in (*preset.grid, *preset.ablate):
        for source, blend, seed in _iterate_tasks(block, domains):
            name = "source_only"
            yield RunSpec(name, block.backbone, source, blend, name, name, seed)
    for method, block in product(params.method_overrides, preset.grid):
        tasks = _iterate_tasks(block, domains) if _includes_method(params, block, method) else ()
        for (source, blend, seed), setting in product(tasks, block.settings):
            stage = get_stage_name(params, setting, method)
            for targets in [blend] if setting == "btda" else [(name,) for name in blend]:
                yield RunSpec(stage, block.backbone, source, targets, method, setting, seed)
    for ablation in preset.ablate:
        for variant, values in ablation.variants.items():
            overrides = {k if "." in k else f"{ablation.method}.{k}": v for k, v in values.items()}
            for source, blend, seed in _iterate_tasks(ablation, domains):
                task = (ablation.backbone, source, blend)
                yield RunSpec("ablate", *task, ablation.method, "btda", seed, variant, overrides)


def build_tuning_run(params: Params, domains: Sequence[str], source: str | None) -> RunSpec:
    """Return the run whose settings a study varies."""
    tune, block = params.tune, params.active_preset.grid[0]
    labelled = [name for name in domains if name not in params.active_preset.data.unlabelled]
    source = source or (tune.sources or (labelled if block.sources == "all" else block.sources))[0]
    require_known(source, labelled, "source", "labelled domain")
    targets = tuple(name for name in domains if name != source)
    backbone = tune.backbone or block.backbone
    return RunSpec("tune", backbone, source, targets, tune.method, "btda", tune.seed)
