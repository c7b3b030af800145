"""Stage manifests: the files through which DVC sees what a stage's result depends on.

`prepare` writes one for each later stage, and DVC reruns a stage exactly when its manifest changes.
A stage without runs has a constant manifest.
"""

from pathlib import Path
from typing import Any

from amean.files import compute_digest, read_json, write_json
from amean.runs import project

Manifest = dict[str, Any]


def get_manifest_path(preset: str, stage: str) -> Path:
    return project.get_prepared_directory(preset) / "stages" / f"{stage}.json"


def read_manifest(preset: str, stage: str) -> Manifest:
    path = get_manifest_path(preset, stage)
    return dict(read_json(path)) if path.exists() else {}


def write_manifests(preset: str, manifests: dict[str, Manifest]) -> None:
    """Write the manifests that changed, and remove those of stages that no longer exist.

    `generation` counts the deletions of a stage's run directories. It makes the stage run again,
    where DVC would otherwise keep its outputs or restore them from the run cache.
    """
    for stage, manifest in manifests.items():
        path, previous = get_manifest_path(preset, stage), read_manifest(preset, stage)
        is_deleted = are_runs_deleted(manifest)
        if manifest.get("runs"):
            # Pulled outputs carry the generation of the checkout that trained them.
            output = project.get_stage_file(preset, stage)
            records = read_json(output).values() if output.exists() else []
            generation = max(item.get("generation", 0) for item in (previous, *records))
            manifest = manifest | {"generation": generation + is_deleted}
        if manifest != previous or not path.exists():
            write_json(path, manifest)
        if is_deleted:
            _get_marker_path(manifest).unlink()
    for path in _list_manifest_paths(preset):
        if path.stem not in manifests:
            path.unlink()


def compute_manifest_digest(manifest: Manifest) -> str:
    return compute_digest({key: value for key, value in manifest.items() if key != "generation"})


def mark_trained(manifest: Manifest, keys: list[str]) -> None:
    """Note that this checkout holds the manifest's runs, unlike one that only pulled outputs."""
    write_json(_get_marker_path(manifest), keys)


def are_runs_deleted(manifest: Manifest) -> bool:
    """Whether this checkout trained the manifest's runs, and a run directory is now missing."""
    marker = _get_marker_path(manifest)
    directories = map(project.get_run_directory, read_json(marker) if marker.exists() else [])
    return not all((directory / project.RECORD_FILE).exists() for directory in directories)


def has_deleted_runs(preset: str) -> bool:
    return any(are_runs_deleted(read_json(path)) for path in _list_manifest_paths(preset))


def _list_manifest_paths(preset: str) -> list[Path]:
    return list(get_manifest_path(preset, "any").parent.glob("*.json"))


def _get_marker_path(manifest: Manifest) -> Path:
    name = compute_digest(manifest.get("runs"))
    return project.get_root() / project.get_prepared_directory(".state") / f"trained.{name}"
