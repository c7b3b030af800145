"""Open the Optuna storage, and find the study whose signature matches."""

import os
import warnings
from itertools import count
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages import RDBStorage
from optuna.trial import TrialState
from sqlalchemy.exc import SQLAlchemyError

from amean.errors import AmeanError
from amean.files import compute_digest, get_cache_directory
from amean.progress import console
from amean.runs import project

HEARTBEAT_SECONDS = 3
GRACE_SECONDS = 15
FINISHED_STATES = (TrialState.COMPLETE, TrialState.PRUNED)

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


def get_storage_url(configured_url: str | None) -> str:
    return (
        configured_url or os.environ.get("AMEAN_STORAGE") or project.get_database_url("optuna.db")
    )


def open_storage(configured_url: str | None) -> RDBStorage:
    """A trial without a heartbeat for `GRACE_SECONDS` counts as failed."""
    url = get_storage_url(configured_url)
    engine_options = {"connect_args": {"timeout": 60}} if url.startswith("sqlite") else None
    try:
        with FileLock(get_cache_directory() / f"optuna-{compute_digest(url)}.lock"):
            return RDBStorage(
                url,
                engine_kwargs=engine_options,
                heartbeat_interval=HEARTBEAT_SECONDS,
                grace_period=GRACE_SECONDS,
            )
    except (SQLAlchemyError, ImportError, optuna.exceptions.StorageInternalError) as error:
        cause = error.__cause__ or error
        raise AmeanError(f"tune.storage: cannot open the database: {cause}") from None


def find_study(storage: RDBStorage, name: str) -> optuna.Study | None:
    exists = name in optuna.get_all_study_names(storage)
    return optuna.load_study(study_name=name, storage=storage) if exists else None


def get_signature(storage: RDBStorage, name: str) -> object:
    study = find_study(storage, name)
    return study.user_attrs.get("signature") if study else None


def open_study(
    storage: RDBStorage, name: str, signature: dict[str, Any], min_trials_to_reuse: int | None
) -> optuna.Study:
    """Return the first of `name`, `name-2`, ... with this signature, or create the next one.

    Args:
        signature: everything that the trials depend on, by name.
        min_trials_to_reuse: if no signature matches, the latest study of the same data that other
            code ran is returned instead, provided that it has this many finished trials.
    """
    earlier_studies = []
    for version in count(1):
        versioned_name = name if version == 1 else f"{name}-{version}"
        if not (study := find_study(storage, versioned_name)):
            break
        if study.user_attrs.get("signature", signature) == signature:
            study.set_user_attr("signature", signature)
            return study
        earlier_studies.append(study)
    if earlier_studies:
        latest = earlier_studies[-1]
        changed = [k for k, v in signature.items() if latest.user_attrs["signature"].get(k) != v]
        is_finished = len(latest.get_trials(states=FINISHED_STATES)) >= (min_trials_to_reuse or 0)
        if min_trials_to_reuse and is_finished and "code" in changed and "data" not in changed:
            console.print(f"Using the finished study {latest.study_name}, which other code ran")
            return latest
        console.print(
            f"The study {latest.study_name} has other {' and '.join(changed)}, so its trials do "
            f"not compare with new ones. Starting {versioned_name}"
        )
    study = optuna.create_study(
        storage=storage, study_name=versioned_name, direction="maximize", load_if_exists=True
    )
    study.set_user_attr("signature", signature)
    return study
