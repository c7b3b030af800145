"""DVC reruns a stage exactly when its manifest changes, so these tests compare manifests."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from amean.commands.init import init_project
from amean.errors import AmeanError
from amean.files import read_json
from amean.pipeline.preparation import prepare
from amean.pipeline.training_stage import run_training_stage
from amean.runs import fingerprint
from amean.runs.run_key import list_entry_modules
from tests.helpers import TINY, build_job, run_command, save_image, write_params

ALL_TRAINING = {"source_only", "btda-revgrad", "amean"}
BLOCK = {"backbone": "lenet", "sources": ["black"], "seeds": [0], "settings": ["btda"]}
GRID = [BLOCK | {"methods": ["revgrad", "amean"]}]


class Project:
    """A project in the working directory, whose copy of the library is the one fingerprinted."""

    def __init__(self):
        self.overrides = {"presets__folders__grid": GRID, "tune__sources": ["black"]}
        self.manifests, self.run_keys = {}, {}
        self.list_changed_stages()

    def list_changed_stages(self, **overrides):
        """Run `prepare`, and return the stages that DVC would run after it."""
        self.overrides |= overrides
        self.params = write_params(Path(), "linked", **self.overrides)
        clear_code_caches()
        prepare(self.params)
        previous = self.manifests
        self.manifests = {p.stem: read_json(p) for p in Path().glob("data/prepared/*/stages/*")}
        self.retrained = {
            stage
            for stage, manifest in self.manifests.items()
            if manifest.get("runs") != previous.get(stage, {}).get("runs")
        }
        return {stage for stage, value in self.manifests.items() if value != previous.get(stage)}


def clear_code_caches():
    fingerprint.find_source_file.cache_clear()
    fingerprint._parse_module.cache_clear()


def append_code(path, code="EDITED = True"):
    with Path(path).open("a", encoding="utf-8") as stream:
        stream.write(f"\n{code}\n")


@pytest.fixture
def project(domains, monkeypatch):
    init_project(Path())
    for module in ("runs.fingerprint", "pipeline.preparation", "pipeline.manifest_contents"):
        monkeypatch.setattr(f"amean.{module}.PACKAGE_DIRECTORY", Path("amean").resolve())
    shutil.copytree(domains, "images")
    Path("linked").mkdir()
    for name in ("black", "red"):
        Path("linked", name).symlink_to(Path("images", name).resolve())
    yield Project()
    clear_code_caches()


def test_an_edit_retrains_the_runs_that_import_it(project):
    shared = ("pipeline/runner", "data/store", "config/settings", "inference/metadata")
    cases = dict.fromkeys(shared, ALL_TRAINING)
    cases |= {"losses/vat": {"amean"}, "methods/revgrad": {"btda-revgrad"}}
    for module, expected in cases.items():
        append_code(f"amean/{module}.py")
        changed = project.list_changed_stages()
        assert project.retrained == expected, module
        assert ("tune-black" in changed) == ("amean" in expected), module


def test_an_edit_of_a_stage_reruns_it_without_retraining(project):
    for path, expected in {
        "stages/train.py": ALL_TRAINING,
        "stages/metrics.py": {"metrics"},
        "amean/reporting/templates/report.html": {"metrics"},
        "amean/tuning/scoring.py": {"tune-black"},
    }.items():
        append_code(path)
        assert (project.list_changed_stages(), project.retrained) == (expected, set()), path


@pytest.mark.parametrize(
    ("statement", "helper"),
    [
        ("from ..losses import mine", "amean/losses/mine.py"),
        ("import amean.mine", "amean/mine.py"),
        ("def load():\n    from ..mine.inner import value", "amean/mine/__init__.py"),
        ("importlib.import_module('amean.mine')", "amean/mine.py"),
        ("import mine", "mine.py"),
    ],
)
def test_an_edit_of_a_helper_retrains_its_method(project, statement, helper):
    Path(helper).parent.mkdir(exist_ok=True)
    Path(helper).touch()
    Path(helper).with_name("inner.py").touch()
    append_code("amean/methods/revgrad.py", statement)
    project.list_changed_stages()
    append_code(helper)
    assert project.list_changed_stages() == {"btda-revgrad"}


def test_inert_edits_rerun_nothing(project):
    append_code("amean/training/loop.py", '"""A docstring."""  # and a comment')
    append_code("amean/executors/slurm.py")
    append_code("amean/methods/mcc.py")
    Path("images/red/down/red_down_0.png").touch()
    assert project.list_changed_stages(workers=2) == set()


def test_a_changed_grid_or_setting_reruns_only_the_stages_with_new_runs(project):
    grid = [BLOCK | {"methods": ["revgrad", "amean", "amean_plus"]}]
    assert project.list_changed_stages(presets__folders__grid=grid) == {"amean_plus", "metrics"}
    assert project.list_changed_stages(amean__gamma=0.7) == {"amean", "tune-black", "metrics"}
    expected = ALL_TRAINING | {"amean_plus", "tune-black"}
    assert project.list_changed_stages(precision="fp32") == expected


def test_changed_weights_and_images_behind_links_retrain(project, tiny_weights):
    shutil.copy(tiny_weights, "weights.safetensors")
    project.list_changed_stages(
        presets__folders__grid=[GRID[0] | {"backbone": f"{TINY}-frozen"}],
        weights={TINY: "weights.safetensors"},
    )
    for edit in (
        lambda: append_code("weights.safetensors"),
        Path("images/red/down/red_down_0.png").unlink,
        lambda: save_image(np.zeros((4, 4), np.uint8), Path("images/black/down/black_down_0.png")),
    ):
        edit()
        assert project.list_changed_stages() == ALL_TRAINING | {"tune-black"}


def test_deleting_the_run_directories_reruns_once(project, in_process, mlflow_store):
    for _ in range(2):
        run_training_stage(project.params, "source_only")
        assert project.list_changed_stages() == set()
        shutil.rmtree(".runs")
        assert project.list_changed_stages() == {"source_only"}
        assert project.list_changed_stages() == set()


def test_an_edit_after_prepare_is_not_recorded_under_the_earlier_manifest(project):
    params = write_params(Path(), "linked", **project.overrides, amean__gamma=0.7)
    with pytest.raises(AmeanError, match="changed after `prepare`"):
        run_training_stage(params, "amean")


IMPORTS_SCRIPT = """
import json, pickle, sys
from amean.pipeline.runner import run_job

for job in pickle.load(open("jobs.pickle", "rb")):
    run_job(job, "cpu", lambda step_count: None)
print(json.dumps([name for name in sys.modules if name.split(".")[0] == "amean"]))
"""


def test_the_key_covers_every_module_that_a_run_imports(
    tmp_path, domains, tiny_weights, mlflow_store
):
    options = {"weights": {TINY: str(tiny_weights)}, "baselines": {"dirt_t": {}}}
    methods, jobs = ("dirt_t", "amean", "amean_plus"), []
    for backbone in ("quicknet", f"{TINY}-frozen"):
        grid = [BLOCK | {"backbone": backbone}]
        params = write_params(tmp_path, domains, presets__folders__grid=grid, **options)
        prepare(params)
        jobs += [build_job(params, method) for method in methods]
    Path("jobs.pickle").write_bytes(pickle.dumps(jobs))
    output = run_command("python", "-c", IMPORTS_SCRIPT)
    imported = json.loads(next(line for line in output.splitlines() if line.startswith('["amean')))
    entries = (name for m in methods for name in list_entry_modules(m, "amean.pipeline.runner"))
    covered = fingerprint.collect_modules(*entries)
    assert {name for name in imported if not fingerprint.is_result_neutral(name)} <= covered
    assert not {"amean.methods.mcc", "amean.reporting", "amean.tuning", "amean.cli"} & covered
