"""Intervals and tests, on simulated runs whose true accuracies are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from amean.evaluation.intervals import (
    Component,
    Estimate,
    Outcomes,
    estimate_mean,
    select_significant,
)
from amean.evaluation.ranking import TaskResults, average_tasks, rank_methods
from amean.pipeline.run_spec import RunSpec
from amean.reporting.comparison import Comparison
from amean.reporting.ranking_tables import build_mlflow_url, build_ranking_table, describe_winner
from amean.reporting.records import FinishedRun

IMAGE_COUNT, SHARED_VARIANCE = 300, 0.7


def simulate_methods(rng, thresholds, seed_count, seed_std):
    """A probit model, with a difficulty per image and an independent offset per run."""
    difficulty = rng.normal(0, SHARED_VARIANCE**0.5, IMAGE_COUNT)
    shape = (len(thresholds), seed_count)
    noise = rng.normal(0, (1 - SHARED_VARIANCE) ** 0.5, (*shape, IMAGE_COUNT))
    latent = difficulty + seed_std * rng.normal(size=(*shape, 1)) + noise
    seeds = tuple(range(seed_count))
    return [
        Outcomes(seeds, 100.0 * (x < limit)) for x, limit in zip(latent, thresholds, strict=True)
    ]


@pytest.mark.parametrize(
    ("seed_count", "seed_std"),
    [(3, 0), (3, 0.1), (3, 0.3), (3, [0.2, 0.1, 0.05, 0.05]), (5, 0.05), (2, 0.1)],
)
def test_intervals_cover_the_truth_and_equal_methods_are_rarely_marked(seed_count, seed_std):
    rng, coverage, false_marks = np.random.default_rng(0), [], []
    stds, accuracy = np.resize(seed_std, 4), 100 * stats.norm.cdf(0.5)
    for _ in range(500):
        outcomes = simulate_methods(rng, 0.5 * np.hypot(1, stds), seed_count, stds[:, None, None])
        ranking = rank_methods(dict(zip("abcd", outcomes, strict=True)), "a", {})
        gains = [entry.versus_baseline.estimate for entry in ranking if entry.versus_baseline]
        errors = [
            abs(e.accuracy.mean - accuracy) / e.accuracy.compute_half_width() for e in ranking
        ]
        gain_errors = [abs(gain.mean) / gain.compute_half_width() for gain in gains]
        coverage.append([np.mean(np.less(values, 1)) for values in (errors, gain_errors)])
        differences = [d for e in ranking for d in (e.versus_baseline, e.versus_best) if d]
        false_marks.append(any(difference.is_significant for difference in differences))
    # The differences from a much noisier method are a documented exception.
    expected = [0.95, 0.95 if np.isscalar(seed_std) else 0.9]
    assert np.mean(coverage, axis=0) == pytest.approx(expected, abs=0.02)
    assert np.mean(false_marks) <= 0.05


def test_one_component_gives_students_t_test():
    sample = np.random.default_rng(0).normal(0.3, 1, 40)
    expected = stats.ttest_1samp(sample, 0)
    for values in (np.stack([sample, sample]), np.stack([sample, sample], axis=1)):
        estimate = estimate_mean(Outcomes(tuple(range(len(values))), values))
        assert estimate.compute_p_value() == pytest.approx(expected.pvalue)
        assert estimate.interval == pytest.approx(tuple(expected.confidence_interval()))


def test_holms_procedure_stops_at_the_first_acceptance():
    p_values = {"a": 0.012, "b": 0.016, "c": 0.03, "d": 0.04}
    estimates = {
        k: Estimate(stats.t.isf(p / 2, 9), Component(0, 1), (Component(1.0, 9),))
        for k, p in p_values.items()
    }
    assert select_significant(estimates) == {"a", "b"}


@given(st.lists(st.sets(st.integers(0, 30), min_size=1), min_size=1, max_size=4))
def test_tasks_weigh_equally_whatever_images_they_share(index_sets):
    rng = np.random.default_rng(0)
    tasks = [
        TaskResults(np.array(sorted(s)), {seed: rng.random(len(s)) < 0.6 for seed in (0, 1)})
        for s in index_sets
    ]
    expected = [100 * np.mean([t.correct_by_seed[seed].mean() for t in tasks]) for seed in (0, 1)]
    assert average_tasks(tasks).values.mean(1) == pytest.approx(expected)
    repeated = estimate_mean(average_tasks([tasks[0]] * 3))
    assert repeated.interval == pytest.approx(estimate_mean(average_tasks(tasks[:1])).interval)


def test_only_significant_negative_transfer_is_coloured():
    rng, names = np.random.default_rng(0), ("source_only", "worse", "equal", "one_seed")
    *outcomes, mtda = simulate_methods(rng, [0.5, -0.3, 0.48, -0.3, 1.5], 5, 0)
    results = dict(zip(names, outcomes, strict=True))
    results["one_seed"] = Outcomes((0,), results["one_seed"].values[:1])
    ranking = rank_methods(results, "source_only", {"equal": mtda})
    run = RunSpec("stage", "net", "s", ("t",), "method", "btda", 0)
    finished = FinishedRun(run, {"seconds": 2, "mlflow": {"experiment_id": 1, "run_id": "id"}})
    comparison = Comparison(("s",), IMAGE_COUNT, ranking, {name: [finished] for name in names})
    table = build_ranking_table("net", comparison, {"equal"})
    highlights = {row[1].text: {cell.highlight for cell in row} - {None} for row in table.rows}
    expected = {"source_only": set(), "worse": {"ant"}, "equal (tuned)": {"rnt"}, "one_seed": set()}
    assert highlights == expected
    assert table.to_latex().count(r"\textcolor") == table.to_markdown().count("<span") == 2
    assert "worse" not in describe_winner("net", comparison, ())


def test_links_hold_no_credentials(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://user:secret@server:8000/mlflow/")
    assert build_mlflow_url("1", "id").startswith(
        "https://server:8000/mlflow/#/experiments/1/runs/id?"
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://user:secret@server/mlflow")
    assert build_mlflow_url("1").startswith("http://127.0.0.1:5000/#/experiments/1/runs?")
