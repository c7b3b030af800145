"""The built wheel's `amean init`, and the real DVC pipeline in the project that it writes."""

import re
import shutil
import zipfile
from pathlib import Path
from statistics import fmean

import pytest
import yaml
from mlflow import MlflowClient

import amean
from amean.commands.init import PROJECT_FILES
from amean.files import read_json
from tests.helpers import REPOSITORY, read_csv, run_command, write_params

SOURCE = "=<b>$black$"


def commit_all(directory):
    run_command("git", "add", ".", cwd=directory)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run_command("git", *identity, "commit", "-qm", "Update", cwd=directory)


def list_executed_stages(output):
    return set(re.findall(r"Running stage '(.+)'", output))


@pytest.fixture(scope="module")
def project(tmp_path_factory, domains):
    root = tmp_path_factory.mktemp("installed")
    run_command("python", "-m", "build", "--wheel", "--no-isolation", "--outdir", root, REPOSITORY)
    zipfile.ZipFile(next(root.glob("*.whl"))).extractall(root / "site")
    run_command("python", "-m", "amean", "init", root / "project", cwd=root / "site")
    directory = root / "project"
    for name in PROJECT_FILES:
        if (directory / name).is_file():
            assert (directory / name).read_bytes() == (REPOSITORY / name).read_bytes()
    shutil.copytree(domains, root / "domains")
    (root / "domains/black").rename(root / "domains" / SOURCE)
    (root / "domains/red").rename(root / "domains/@r|d")
    block = {"backbone": "lenet", "sources": [SOURCE], "seeds": [0]}
    variants = {"explicit": {"partition": "explicit"}, "dynamic": {}}
    presets = {"presets__folders__grid": [block]}
    presets["presets__folders__ablate"] = [block | {"variants": variants}]
    write_params(directory, root / "domains", workers=2, **presets)
    commit_all(directory)
    run_command("dvc", "repro", cwd=directory)
    return directory


def test_reports(project):
    report = project / "reports/folders"
    results, summary = read_csv(report / "results.csv"), read_csv(report / "summary.csv")
    assert ",".join(results[0]) == "backbone,source,method,setting,seed,target,n,accuracy"
    assert ",".join(summary[0]).startswith(
        "backbone,source,method,acc_btda,acc_equal,acc_mtda,gain"
    )
    assert len(results) == 2 * (1 + 2 + 2 + 2)
    assert {(row["source"], row["target"], row["n"]) for row in results} == {
        (f"'{SOURCE}", target, "24") for target in ("'@r|d", "blue")
    }
    assert [(row["method"], bool(row["rnt"])) for row in summary] == [
        ("source_only", False),
        ("revgrad", True),
        ("amean", True),
        ("amean_plus", True),
    ]
    ranking = read_csv(report / "ranking.csv")
    accuracies = [float(row["accuracy"]) for row in ranking]
    assert accuracies == sorted((float(row["acc_btda"]) for row in summary), reverse=True)
    assert {r["method"]: r["rnt"] for r in ranking} == {r["method"]: r["rnt"] for r in summary}
    explicit, dynamic = read_csv(report / "ablation.csv")
    assert (explicit["ami_domain"], dynamic["acc_btda"]) == ("1.0000", summary[2]["acc_btda"])
    page = (report / "report.html").read_text(encoding="utf-8")
    assert "=&lt;b&gt;$black$" in page
    assert page.count("data:image/png") == 3
    assert "Meta-sub-target 0" in (report / "sheets.html").read_text(encoding="utf-8")


def test_dvc_shows_metrics_and_plots(project):
    header = run_command("dvc", "metrics", "show", cwd=project).splitlines()[0]
    assert header.split() == ["Path", "amean", "amean_plus", "best_baseline", "source_only"]
    run_command("dvc", "plots", "show", cwd=project)
    assert "amean, lenet from" in (project / "dvc_plots/index.html").read_text(encoding="utf-8")


def test_mlflow_has_every_run_with_its_results(project):
    client = MlflowClient(f"sqlite:///{project}/mlflow.db")
    experiment = [client.get_experiment_by_name("folders").experiment_id]
    runs = client.search_runs(experiment, "tags.setting != 'report'")
    assert [run.info.status for run in runs] == ["FINISHED"] * (1 + 3 + 3 + 3 + 1)
    assert all(len(run.data.tags["mlflow.source.git.commit"]) == 40 for run in runs)
    (revgrad,) = client.search_runs(experiment, "tags.method = 'revgrad' and tags.setting = 'btda'")
    row = read_csv(project / "reports/folders/summary.csv")[1]
    for name in ("gain", "ant", "rnt"):
        assert revgrad.data.metrics[name] == pytest.approx(float(row[name]), abs=1e-3)
    (report,) = client.search_runs(experiment, "tags.setting = 'report'")
    assert (
        sum(file.path.endswith(".png") for file in client.list_artifacts(report.info.run_id)) == 3
    )


def test_only_the_stages_with_changed_runs_run_again(project):
    def reproduce():
        output = run_command("dvc", "repro", cwd=project)
        return list_executed_stages(output) - {"prepare"}, output

    method = project / "amean/methods/revgrad.py"
    method.write_text(method.read_text() + '\n"""A docstring."""\n')
    assert reproduce()[0] == set()

    params = yaml.safe_load((project / "params.yaml").read_text())
    params["baselines"]["revgrad"]["domain_weight"] = 0.7
    (project / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False))
    (record,) = read_json(project / "runs/folders/source_only.json").values()
    shutil.rmtree(project / ".runs" / record["key"])
    stages, output = reproduce()
    assert stages == {"source_only", "mtda@revgrad", "btda@revgrad", "metrics"}
    assert output.count("1 run(s), of which 1 to do") == 2
    assert (project / ".runs" / record["key"] / "record.json").exists()


def test_a_clone_pulls_records_and_weights_and_trains_nothing(project, tmp_path, domains):
    run_command("dvc", "remote", "add", "--default", "shared", tmp_path / "remote", cwd=project)
    run_command("dvc", "push", cwd=project)
    commit_all(project)
    run_command("git", "clone", "-q", project, "clone")
    run_command("dvc", "pull", cwd="clone")
    assert list_executed_stages(run_command("dvc", "repro", cwd="clone")) == {"prepare"}
    (record,) = read_json(Path("clone/runs/folders/source_only.json")).values()
    predictions = amean.predict(
        f"clone/models/folders/source_only/{record['key']}", domains / "blue"
    )
    accuracy = 100 * fmean(p.label == p.path.partition("/")[0] for p in predictions)
    assert accuracy == pytest.approx(record["scores"]["blue"]["accuracy"], abs=5)


def test_the_tune_command_applies_its_result_and_marks_an_oracle(project):
    output = run_command(
        "amean", "tune", "--trials", 1, "--objective", "oracle", "--apply", cwd=project
    )
    params = yaml.safe_load((project / "params.yaml").read_text())
    (tuned,) = params["presets"]["folders"]["tuned"]
    assert f"amean.gamma={tuned['settings']['amean.gamma']:.4g}" in output
    assert (tuned["source"], tuned["backbone"], params["oracle_settings"]) == (
        SOURCE,
        "lenet",
        True,
    )
    run_command("python", "-m", "stages.metrics", cwd=project)
    assert read_csv(project / "reports/folders/summary.csv")[0]["oracle_settings"] == "True"
    markdown = (project / "reports/folders/report.md").read_text()
    assert all(text in markdown for text in ("tuned with target labels", "| amean (tuned) |"))


def test_init_overwrites_nothing():
    Path("params.yaml").write_text("mine")
    assert "already has params.yaml" in run_command("amean", "init", ".", check=False)
    assert [file.name for file in Path().iterdir()] == ["params.yaml"]
