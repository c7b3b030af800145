import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amean.evaluation.sample import score_sample
from amean.evaluation.transfer import compute_seed_metrics, summarize_seeds
from amean.reporting.table import Cell, Table


def build_results(*runs):
    """Each run has accuracies on a sub-target of 300 images and on one of 100."""
    columns = ["backbone", "source", "method", "setting", "seed", "target", "n", "accuracy"]
    rows = [
        ("net", "s", method, setting, seed, target, n, accuracy)
        for method, setting, seed, *accuracies in runs
        for (target, n), accuracy in zip((("big", 300), ("small", 100)), accuracies, strict=True)
    ]
    return pd.DataFrame(rows, columns=columns)


EXAMPLE = build_results(
    ("source_only", "source_only", 0, 60, 80),  # pooled 65
    ("source_only", "source_only", 1, 64, 76),  # 67
    ("good", "btda", 0, 70, 90),  # 75
    ("good", "btda", 1, 76, 88),  # 79
    ("good", "mtda", 0, 80, 84),  # 81
    ("good", "mtda", 1, 80, 84),  # 81
    ("bad", "btda", 0, 50, 70),  # 55
    ("bad", "btda", 1, 70, 66),  # 69
)


def test_worked_example():
    summary = summarize_seeds(compute_seed_metrics(EXAMPLE)).set_index("method")
    metrics = ["acc_btda", "acc_equal", "acc_mtda", "gain", "ant", "rnt"]
    assert summary.loc["good", metrics].tolist() == [77, 81, 81, 11, 0, -4]
    expected = [62, 64, math.nan, -4, -4, math.nan]
    assert summary.loc["bad", metrics].tolist() == pytest.approx(expected, nan_ok=True)
    assert summary.loc["good", "gain_std"] == pytest.approx(2**0.5)
    assert summary.loc["source_only", ["acc_btda", "gain", "seeds"]].tolist() == [66, 0, 2]


@given(st.lists(st.floats(0, 100), min_size=6, max_size=6))
def test_ant_is_never_positive_and_rnt_closes_the_gap(values):
    settings = [("source_only", "source_only"), ("m", "btda"), ("m", "mtda")]
    runs = [(*names, 0, *values[2 * i : 2 * i + 2]) for i, names in enumerate(settings)]
    row = compute_seed_metrics(build_results(*runs)).iloc[1]
    assert row.ant == min(0, row.gain)
    assert row.acc_mtda + row.rnt == pytest.approx(row.acc_btda, abs=1e-9)
    assert min(values[2:4]) - 1e-9 <= row.acc_btda <= max(values[2:4]) + 1e-9


def test_a_row_adds_up_when_its_settings_ran_with_different_seeds():
    is_dropped = (EXAMPLE.seed == 1) & ((EXAMPLE.setting == "mtda") | (EXAMPLE.method == "bad"))
    summary = summarize_seeds(compute_seed_metrics(EXAMPLE[~is_dropped])).set_index("method")
    assert summary.loc["good", ["acc_btda", "acc_mtda", "rnt"]].tolist() == [77, 81, -4]
    assert summary.loc["bad", ["acc_btda", "gain", "ant"]].tolist() == [55, -11, -11]


def test_names_stay_text_in_markdown_and_latex():
    table = Table("t", "n", ["h"], [[Cell(r"<b>|\input{x}_$")]])
    assert r"\<b\>\|\\input{x}\_\$" in table.to_markdown()
    assert r"\textbackslash{}input\{x\}\_\$" in table.to_latex()


def test_a_label_that_the_source_lacks_is_wrong_and_shifts_nothing():
    guesses = np.array([0, 1, 1, 0]), np.array([0, 0, 0, 0])
    score = score_sample(["cat", "dog"], ["cat", "dog", "ant", "dog"], *guesses)
    assert (score.accuracy, score.gain) == (50, 25)
    assert score.confusion.tolist() == [[1, 0], [1, 1], [0, 1]]
    assert score.list_errors(5) == [("dog", "cat", 1), ("ant", "dog", 1)]
