"""Name an MLflow run by what distinguishes it from a run under the defaults."""

from collections.abc import Mapping, Sequence


def format_run_name(name: str, overrides: Mapping[str, object], labels: Sequence[str] = ()) -> str:
    """Prefix `name` with `labels` and the overrides, because MLflow's run list truncates it.

    A method's settings come before the `train` settings, which the methods of a grid share.
    """
    keys = sorted(overrides, key=lambda key: key.startswith("train."))
    differences = [*labels, *(f"{key.partition('.')[2]}={overrides[key]}" for key in keys)]
    return f"[{', '.join(differences)}] {name}" if differences else name
