"""Select a study's best trial, and summarise the study as a record."""

from collections.abc import Mapping
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from amean.config.params import Tune
from amean.errors import AmeanError
from amean.tuning.storage import FINISHED_STATES


def select_best_trial(values: Mapping[int, float], margin: float) -> int:
    """Return the key of the best value if it exceeds the first key's by more than `margin`.

    Among many trials some lead by chance, and a label-free score follows accuracy only loosely.
    """
    first, best = min(values), max(values, key=lambda number: values[number])
    return best if values[best] > values[first] + margin else first


def _describe_trial(trial: FrozenTrial) -> dict[str, Any]:
    return {
        "number": trial.user_attrs.get("slot", trial.number),
        "complete": trial.state == TrialState.COMPLETE,
        "settings": trial.user_attrs["settings"],
        "scores": trial.user_attrs.get("scores", {}),
    }


def summarize_study(study: optuna.Study, tune: Tune) -> dict[str, Any]:
    finished = sorted(
        study.get_trials(states=FINISHED_STATES),
        key=lambda trial: ("current" not in trial.user_attrs, _describe_trial(trial)["number"]),
    )
    complete = [trial for trial in finished if trial.state == TrialState.COMPLETE]
    if not complete:
        raise AmeanError(f"no trial ran to its end; the last: {finished[-1].user_attrs['stopped']}")
    if "current" not in finished[0].user_attrs:
        raise AmeanError(f"{study.study_name} has no finished trial with the current settings")
    values = {index: trial.values[0] for index, trial in enumerate(complete)}
    has_baseline = "current" in complete[0].user_attrs and tune.objective != "oracle"
    best = complete[select_best_trial(values, tune.margin if has_baseline else 0.0)]
    importance = {}
    if len({trial.value for trial in complete}) > 2:
        evaluator = optuna.importance.PedAnovaImportanceEvaluator()
        importance = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {
        "study": study.study_name,
        "objective": tune.objective,
        "space": study.user_attrs["signature"]["space"],
        "trials": [_describe_trial(trial) for trial in finished],
        "best": _describe_trial(best),
        "importance": importance,
    }
