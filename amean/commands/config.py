"""`amean config`: the resolved settings, and the runs that `dvc repro` would train."""

from collections.abc import Iterator
from dataclasses import asdict

from amean.config.defaults import iterate_tables
from amean.config.descriptions import get_field_descriptions
from amean.config.params import Params
from amean.data.store import PreparedDataset
from amean.files import read_json
from amean.pipeline import manifests
from amean.pipeline.grid import list_runs
from amean.pipeline.jobs import build_jobs
from amean.pipeline.manifest_contents import build_training_manifest
from amean.pipeline.preparation import prepare_dataset
from amean.pipeline.resolution import collect_overrides, resolve_run_config
from amean.pipeline.run_spec import RunSpec
from amean.pipeline.runner import Job
from amean.runs import project

SettingRow = tuple[str, str, str, str]
"""The dotted key, the value, its origin and its meaning."""


def explain_settings(params: Params, run: RunSpec) -> Iterator[SettingRow]:
    config, overrides = resolve_run_config(params, run), collect_overrides(params, run)
    for section, settings in (("train", config.train), (run.method, config.settings)):
        descriptions = get_field_descriptions(type(settings))
        tables = list(iterate_tables(section, config.recipe))
        for name, value in asdict(settings).items():
            key, origin = f"{section}.{name}", "method" if section != "train" else "built-in"
            for table_name, values in tables:
                origin = f"defaults.toml: {table_name}" if name in values else origin
            origin = overrides[key].origin if key in overrides else origin
            text = str(value).lower() if isinstance(value, bool) else str(value)
            yield key, text, origin, descriptions.get(name, "")


def list_pending_jobs(params: Params, jobs: list[Job]) -> list[Job]:
    """Return the jobs that have no local record, in stages that DVC would run."""
    pending: dict[str, Job] = {}
    for stage in dict.fromkeys(job.run.stage for job in jobs):
        stage_jobs = [job for job in jobs if job.run.stage == stage]
        expected = build_training_manifest(params, stage_jobs)
        path = project.get_stage_file(params.preset, stage)
        records = read_json(path) if path.exists() else {}
        digests = {record.get("manifest") for record in records.values()}
        if digests != {manifests.compute_manifest_digest(expected)} or manifests.are_runs_deleted(
            expected
        ):
            pending |= {job.key: job for job in stage_jobs if not job.record_path.exists()}
    return list(pending.values())


def format_config(params: Params) -> Iterator[str]:
    """Yield lines. A setting is repeated for a backbone only where a run resolves it otherwise."""
    dataset = PreparedDataset(prepare_dataset(params))
    runs = list_runs(params, dataset.domains)
    yield f"Preset {params.preset}, schedule {params.schedule}"
    for backbone in dict.fromkeys(run.backbone for run in runs):
        backbone_runs = [run for run in runs if run.backbone == backbone]
        backbone_runs.sort(key=lambda run: (bool(run.variant), run.setting == "mtda"))
        distinct = dict.fromkeys(r for run in backbone_runs for r in explain_settings(params, run))
        order = {key: index for index, key in enumerate(dict.fromkeys(r[0] for r in distinct))}
        rows = [("setting", "value", "origin", "meaning")]
        rows += sorted(distinct, key=lambda row: order[row[0]])
        widths = [max(len(row[column]) for row in rows) for column in range(3)]
        yield f"\n{backbone}"
        for row in rows:
            cells = map(str.ljust, row, [*widths, 0])
            yield f"  {'  '.join(cells)}".rstrip()
    pending = list_pending_jobs(params, build_jobs(params, dataset, runs))
    yield f"\n`dvc repro` would train {len(pending)} of {len(runs)} run(s)"
    yield from (f"  {job.run.name}" for job in pending)
