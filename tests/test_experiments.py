"""The packed benchmark file, and the runner and search that read it."""

import csv
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amean.config.params import Data
from amean.config.settings import Backbone
from amean.data.benchmarks import read_benchmark
from amean.data.store import PreparedDataset, write_prepared_dataset
from amean.training.run_config import build_run_config
from benchmarks.experiments import COLUMNS, Run, format_overrides, run_shard
from benchmarks.pack import extract_pack, write_pack
from benchmarks.search import iterate_trials, load_search_space, sample_choice


def test_a_pack_is_lossless_and_runs_are_scored_per_sub_target(domains, tmp_path):
    data = Data(benchmark="folders", image_size=32)
    write_prepared_dataset(tmp_path / "prepared", read_benchmark(data, domains), 32)
    write_pack(tmp_path / "bars.zip", tmp_path / "prepared")
    extract_pack(tmp_path / "bars.zip", tmp_path / "bars")
    original, extracted = (PreparedDataset(tmp_path / name) for name in ("prepared", "bars"))
    assert np.array_equal(original.images.pixels, extracted.images.pixels)
    assert original.compute_fingerprint() == extracted.compute_fingerprint()

    common = {"experiment": "test", "dataset": "bars", "backbone": "lenet", "source": "black"}
    overrides = {"train.steps": 2, "train.batch_size": 4}
    runs = [Run(**common, method="mcc", target=name, overrides=overrides) for name in (None, "red")]
    run_shard(runs, tmp_path, tmp_path, 2)
    lines = (tmp_path / "test.csv").read_text().splitlines()
    rows = [dict(zip(COLUMNS, values, strict=True)) for values in csv.reader(lines)]
    assert sorted((row["setting"], row["target"], row["n"]) for row in rows) == [
        ("btda", "blue", "24"),
        ("btda", "red", "24"),
        ("mtda", "red", "24"),
    ]


@pytest.mark.parametrize("name", load_search_space()["rounds"])
def test_a_search_round_gives_its_methods_equally_many_distinct_valid_trials(name):
    runs = [run for run in iterate_trials(name) if run.method != "source_only"]
    distinct_runs = {format_overrides(run.overrides): run for run in runs}.values()
    trial_count = load_search_space()["rounds"][name]["trials"]
    expected = dict.fromkeys(["amean", "vada", "dirt_t", "revgrad", "rtn"], trial_count)
    assert Counter(run.method for run in distinct_runs) == expected
    for run in distinct_runs:
        build_run_config(run.method, Backbone.parse(run.backbone), overrides=run.overrides)


@given(st.integers(1, 6), st.integers(0, 5), st.sampled_from(["gamma", "warmup"]))
def test_each_cycle_of_draws_takes_every_choice_once(choice_count, cycle, key):
    choices = range(choice_count)
    draws = range(cycle * choice_count, (cycle + 1) * choice_count)
    assert sample_choice(choices, key, 0) == 0
    assert sorted(sample_choice(choices, key, draw) for draw in draws) == list(choices)
