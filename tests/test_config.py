import re
from dataclasses import fields

import pytest

from amean.commands.config import explain_settings, format_config
from amean.config.descriptions import get_field_descriptions
from amean.config.loading import load_params
from amean.config.schema import parse_scalar
from amean.config.settings import Recipe, TrainSettings
from amean.errors import ConfigError
from amean.methods import get_method_class, list_method_names
from amean.pipeline.grid import list_runs
from amean.pipeline.preparation import prepare
from amean.pipeline.resolution import resolve_run_config
from tests.helpers import FIXTURES, REPOSITORY, build_job, run_and_read_weights, write_params

BLOCK = {"backbone": "lenet", "seeds": [0]}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"amean__gama": 1}, "amean.gama: unknown key 'gama'; did you mean gamma?"),
        ({"amean__gamma": "high"}, "amean.gamma: expected a number, got 'high'"),
        ({"amean__gamma": -1}, "amean.gamma: must be at least 0"),
        ({"amean__gamma": float("nan")}, "amean.gamma: expected a number"),
        ({"amean__k": 2.5}, "amean.k: expected a whole number"),
        ({"amean__k": True}, "amean.k: expected a whole number"),
        ({"amean__partition": "explicit"}, "amean.partition: explicit reads domain labels"),
        ({"train__lr": 0}, "train.lr: must be above 0"),
        ({"train__optimizer": "lion"}, "train.optimizer: expected adam or sgd"),
        ({"baselines__revgrad__weight": 1}, "baselines.revgrad.weight: unknown key"),
        ({"baselines__nope": {}}, "baselines.nope: unknown method"),
        ({"shedule": "quick"}, "shedule: unknown key"),
        ({"preset": "office"}, "preset: unknown preset"),
        ({"workers": 0}, "workers: must be at least 1"),
        ({"tune__space": {"amean.k": {"low": 3, "high": 1}}}, "tune.space.amean.k: expected"),
        ({"presets__folders__grid": [BLOCK | {"seeds": []}]}, "grid[0].seeds: must not be empty"),
        ({"presets__folders__grid": [BLOCK | {"backbone": "resnet50"}]}, "grid[0].backbone: "),
        ({"presets__folders__grid": [BLOCK | {"backbone": "nope-frozen"}]}, "backbone: 'nope'"),
        ({"presets__folders__grid": [BLOCK | {"methods": ["dna"]}]}, "grid[0].methods: unknown"),
        ({"presets__folders__grid": [BLOCK | {"sources": ["green"]}]}, "sources: unknown domain"),
    ],
)
def test_an_invalid_param_is_rejected_by_name_before_any_work(
    overrides, message, tmp_path, domains
):
    with pytest.raises(ConfigError, match=re.escape(message)):
        prepare(write_params(tmp_path, domains, **overrides))
    assert not (tmp_path / "data/prepared/folders").exists()


def test_numbers_as_dvc_writes_them_in_a_file_as_windows_saves_it(tmp_path):
    text = (REPOSITORY / "params.yaml").read_text().replace("  lr: null", "  lr: 1e-05")
    (tmp_path / "params.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_params().train["lr"] == 1e-5


def test_params_list_every_method_and_setting():
    params = load_params(REPOSITORY / "params.yaml")
    assert {"source_only", *params.method_overrides} == set(list_method_names())
    assert set(params.train) == {field.name for field in fields(TrainSettings)}
    for method in params.method_overrides:
        defaults = get_method_class(method).defaults(Recipe("lenet"))
        assert set(params.method_overrides[method]) == set(vars(defaults))


def test_overlapping_blocks_give_each_run_once(tmp_path):
    grid = [BLOCK | {"sources": ["a"]}, BLOCK | {"methods": ["amean"], "settings": ["btda"]}]
    runs = list_runs(write_params(tmp_path, "", presets__folders__grid=grid), ["a", "b", "c"])
    stages = ["source_only"] * 3 + ["mtda-revgrad"] * 2 + ["btda-revgrad"] + ["amean"] * 5
    stages += ["amean_plus"] * 3
    assert [run.stage for run in runs] == stages
    assert len({run.name for run in runs}) == len(runs)


def test_params_are_yaml_1_2(tmp_path):
    text = (FIXTURES / "params.yaml").read_text().replace("  steps: null", "  steps: 0100")
    text = text.replace("224, domains: null", "224, domains: [no, 2023, 2024-05-01]")
    (tmp_path / "params.yaml").write_text(text.replace("time: 240", "time: 4:00:00"))
    params = load_params()
    assert (params.train["steps"], params.slurm["time"]) == (100, "4:00:00")
    assert params.presets["folders"].data.domains == ["no", "2023", "2024-05-01"]


def test_command_line_values():
    texts = ("0100", "1e-5", "True", "off", "null", "auto")
    assert repr([*map(parse_scalar, texts)]) == "[100, 1e-05, True, False, None, 'auto']"


def test_every_setting_has_a_description():
    recipe = Recipe("lenet")
    settings = [type(get_method_class(name).defaults(recipe)) for name in list_method_names()]
    for settings_class in (TrainSettings, *settings):
        names = {field.name for field in fields(settings_class)}
        assert set(get_field_descriptions(settings_class)) == names, settings_class.__module__


def test_defaults_do_not_depend_on_the_benchmark(tmp_path):
    configs = []
    for benchmark in ("folders", "digits_mini", "office_home"):
        params = write_params(tmp_path, "", presets__folders__data__benchmark=benchmark)
        runs = list_runs(params, ["black", "red"])
        configs.append([resolve_run_config(params, run) for run in runs])
    assert configs[0] == configs[1] == configs[2]


def test_each_layer_overrides_the_one_below_and_is_named_as_the_origin(tmp_path):
    names = ("amean.gamma", "amean.entropy_weight", "amean.vat_radius")
    scope = {"study": "s", "method": "amean", "backbone": "lenet", "schedule": "quick"}
    tuned = [
        scope | {"source": "black", "settings": dict.fromkeys(names[:2], 0.2)},
        scope | {"source": "red", "settings": dict.fromkeys(names, 9)},
        scope | {"backbone": "convnet", "settings": dict.fromkeys(names, 9)},
    ]
    params = write_params(
        tmp_path,
        "",
        amean__gamma=0.3,
        presets__folders__defaults={"quick": dict.fromkeys(names, 0.1)},
        presets__folders__tuned=tuned,
    )
    run = next(r for r in list_runs(params, ["black", "red"]) if r.method == "amean")
    rows = {key: (value, origin) for key, value, origin, _ in explain_settings(params, run)}
    assert [rows[name] for name in (*names, "amean.k", "amean.meta_learner")] == [
        ("0.3", "params.yaml: amean"),
        ("0.2", "tuned by s"),
        ("0.1", "presets.folders.defaults.quick"),
        ("1", "MTDA"),
        ("light", "defaults.toml: amean.quick.all"),
    ]


def test_config_lists_the_runs_that_would_train(tmp_path, domains, mlflow_store):
    params = write_params(tmp_path, domains)
    assert "\n`dvc repro` would train 10 of 10 run(s)" in list(format_config(params))
    run_and_read_weights(build_job(params, "revgrad"))
    lines = list(format_config(params))
    assert "\n`dvc repro` would train 9 of 10 run(s)" in lines
    assert "  revgrad btda lenet from black #0" not in lines
    assert "  amean btda lenet from black #0" in lines
