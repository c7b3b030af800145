"""Random search for the `quick` recipe, with the same number of trials for each method.

    python -m benchmarks.search ROUND [ROUND ...] [--trials INDEX ...]

`search_space.toml` defines the rounds, and each writes `reports/search/ROUND.csv`. The trials are
compared by target accuracy, which makes this an oracle search: it is for developing defaults, and
`amean tune` is for users' data.
"""

import random
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from amean.errors import ConfigError
from amean.exits import report_errors
from benchmarks.experiments import Run, build_parser, format_overrides, run_experiments

_SEED = 100
"""Not among the seeds of the reported results."""
_DRAW_COUNT = 200


def load_search_space() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("search_space.toml").read_text("utf-8"))


def sample_choice[Value](choices: Sequence[Value], key: str, draw: int) -> Value:
    """Each cycle of len(choices) draws takes every choice once, and draw 0 takes the first."""
    cycle, index = divmod(draw, len(choices))
    start = 1 if cycle == 0 else 0
    shuffled = random.Random(f"{key} {cycle}").sample(choices[start:], len(choices) - start)
    return [*choices[:start], *shuffled][index]


def list_settings(space: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Return each trial's settings. A draw that repeats an earlier one is skipped."""
    draws = (
        tuple(sample_choice(choices, key, index) for key, choices in space.items())
        for index in range(_DRAW_COUNT)
    )
    return [dict(zip(space, values, strict=True)) for values in dict.fromkeys(draws)]


def iterate_trials(name: str, trials: Sequence[int] | None = None) -> Iterator[Run]:
    """Yield the runs of round `name` by trial, so that an interrupted search has equal budgets."""
    search_space = load_search_space()
    definition = search_space["rounds"][name]
    spaces = search_space["spaces"][definition["space"]]
    settings = {method: list_settings(space) for method, space in spaces.items()}
    trials = trials or range(definition["trials"])
    if not set(trials) <= set(range(limit := min(map(len, settings.values())))):
        raise ConfigError(f"--trials: round {name} has trials 0 to {limit - 1}, got {trials}")
    baselines = [
        Run(
            experiment=name,
            dataset=dataset,
            backbone=task["backbone"],
            source=source,
            target=task.get("target"),
            method="source_only",
            seed=_SEED,
        )
        for dataset, task in definition["tasks"].items()
        for source in task["sources"]
    ]
    for trial in trials:
        if trial == 0:
            yield from baselines
        for method, run in product(settings, baselines):
            overrides = {f"{method}.{key}": value for key, value in settings[method][trial].items()}
            variant = f"{trial} {format_overrides(overrides)}"
            yield replace(run, method=method, variant=variant, overrides=overrides)


def main() -> None:
    parser = build_parser(__doc__, "reports/search")
    parser.add_argument("rounds", nargs="+", choices=load_search_space()["rounds"])
    parser.add_argument("--trials", nargs="+", type=int, help="run these trial indices")
    options = parser.parse_args()
    runs = [run for name in options.rounds for run in iterate_trials(name, options.trials)]
    run_experiments(runs, options)


if __name__ == "__main__":
    with report_errors():
        main()
