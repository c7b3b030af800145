"""Store a study's result with the study, for `amean adapt --study`."""

import time
from dataclasses import asdict, dataclass
from typing import Any

import optuna

from amean.config.settings import Backbone
from amean.errors import ConfigError
from amean.progress import console
from amean.runs import project
from amean.tuning.storage import get_storage_url, open_storage

_RESULT_ATTRIBUTE = "result"


@dataclass(frozen=True)
class StudyResult:
    """The arguments of `adapt` that reproduce the selected trial."""

    method: str
    backbone: str
    frozen: bool | None
    weights: str | None
    settings: dict[str, Any]


def build_study_result(method: str, backbone: Backbone, settings: dict[str, Any]) -> StudyResult:
    frozen = None if backbone.mode == "scratch" else backbone.mode == "frozen"
    return StudyResult(method, backbone.name, frozen, backbone.weights, settings)


def store_study_result(
    study: optuna.Study, result: StudyResult, prefix: str, objective: str
) -> None:
    metadata = {"prefix": prefix, "objective": objective, "time": time.time()}
    study.set_user_attr(_RESULT_ATTRIBUTE, metadata | {"arguments": asdict(result)})


def load_study_result(name: str) -> StudyResult:
    """Return the result of the study `name`, or of the latest one that `--study name` started."""
    is_default_storage = get_storage_url(None) == project.get_database_url("optuna.db")
    if is_default_storage and not (project.get_root() / "optuna.db").exists():
        raise ConfigError(
            f"--study {name}: {project.get_root()} has no optuna.db; run `amean tune`"
        )
    summaries = optuna.get_all_study_summaries(open_storage(None), include_best_trial=False)
    results = {s.study_name: s.user_attrs.get(_RESULT_ATTRIBUTE) for s in summaries}
    finished = {study_name: result for study_name, result in results.items() if result}
    candidates = [finished[name]] if name in finished else []
    candidates = candidates or [result for result in finished.values() if result["prefix"] == name]
    if not candidates:
        raise ConfigError(
            f"--study {name}: no such finished study among: {', '.join(finished) or 'none'}"
        )
    result = max(candidates, key=lambda result: result["time"])
    if result["objective"] == "oracle":
        console.print(f"The settings of {name} were chosen with target labels (oracle)")
    return StudyResult(**result["arguments"])
