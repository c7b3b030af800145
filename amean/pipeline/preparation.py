"""The `prepare` stage. DVC runs it every time, so it redoes only what its inputs outdate."""

import os
import stat
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock

from amean.config.params import Params
from amean.files import compute_digest, read_json, write_json
from amean.pipeline import manifests
from amean.runs import project
from amean.runs.fingerprint import (
    PACKAGE_DIRECTORY,
    collect_modules,
    compute_code_fingerprint,
    find_source_file,
    get_library_versions,
)
from amean.startup import freeze_imports


def prepare(params: Params) -> None:
    """Validate the params, decode the images, and write each stage's manifest."""
    state_path = _get_state_path(params, "manifests")
    state = read_json(state_path) if state_path.exists() else {"inputs": None, "files": []}
    data_signature = compute_tree_signature([params.data_dir])
    weights = [path for path in params.weights.values() if path]
    inputs = compute_digest(
        repr(params),
        data_signature,
        compute_tree_signature([PACKAGE_DIRECTORY, PACKAGE_DIRECTORY.parent / "stages", *weights]),
        get_library_versions(),
    )
    if (
        state["inputs"] == inputs
        and state["files_signature"] == compute_tree_signature(state["files"])
        and not manifests.has_deleted_runs(params.preset)
    ):
        return
    with freeze_imports():
        from amean.pipeline.manifest_contents import build_manifests
    prepare_dataset(params, data_signature)
    contents = build_manifests(params)
    manifests.write_manifests(params.preset, contents)
    # The outputs, and the project's modules beside the package.
    modules = collect_modules(*(f"amean.methods.{name}" for name in params.method_overrides))
    files = [str(project.get_prepared_directory(params.preset))]
    files += sorted(str(find_source_file(name)) for name in modules if not name.startswith("amean"))
    state = {"inputs": inputs, "files": files, "files_signature": compute_tree_signature(files)}
    write_json(state_path, state)


def prepare_dataset(params: Params, data_signature: str | None = None) -> Path:
    """Validate the params, decode the preset's images if outdated, and return the directory."""
    from amean.data.benchmarks import read_benchmark
    from amean.data.store import PreparedDataset, write_prepared_dataset
    from amean.pipeline.resolution import validate_methods, validate_runs

    validate_methods(params)
    data, directory = params.active_preset.data, project.get_prepared_directory(params.preset)
    inputs = compute_digest(
        asdict(data),
        data_signature or compute_tree_signature([params.data_dir]),
        compute_code_fingerprint(read_benchmark.__module__, write_prepared_dataset.__module__),
    )
    state_path = _get_state_path(params, "dataset")

    def get_state() -> list[str]:
        return [inputs, compute_tree_signature(sorted(directory.glob("*.*")))]

    if state_path.exists() and read_json(state_path) == get_state():
        validate_runs(params, PreparedDataset(directory).domains)
        return directory
    domains = read_benchmark(data, Path(params.data_dir), params.download)
    validate_runs(params, list(domains))
    with FileLock(state_path.with_suffix(".lock")):
        # Unlinked and not overwritten, because a running job may have them mapped.
        for path in directory.glob("*.*"):
            path.unlink()
        write_prepared_dataset(directory, domains, data.image_size, data.skip_unreadable)
        write_json(state_path, get_state())
    return directory


def _get_state_path(params: Params, name: str) -> Path:
    """Outside the stage's output, because it holds this machine's timestamps."""
    return project.get_prepared_directory(".state") / f"{params.preset}.{name}.json"


def compute_tree_signature(roots: Iterable[str | Path]) -> str:
    """Digest the path, size and timestamps of each file in or below `roots`, following links."""
    entries: list[tuple[object, ...]] = []
    visited: set[tuple[int, int]] = set()
    pending = [os.fspath(root) for root in roots]
    while pending:
        path = pending.pop()
        try:
            status = os.stat(path)
            if not stat.S_ISDIR(status.st_mode):
                entries.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
                continue
            entries.append((path, status.st_ino))
            if (status.st_dev, status.st_ino) not in visited:
                visited.add((status.st_dev, status.st_ino))
                names = sorted(set(os.listdir(path)) - {"__pycache__"})
                pending += [os.path.join(path, name) for name in names]
        except OSError as error:
            entries.append((path, error.errno))
    return compute_digest(entries)
