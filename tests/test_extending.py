import re
from pathlib import Path

import numpy as np
import yaml

from amean.commands.init import init_project
from amean.files import read_json
from tests.helpers import (
    BACKGROUNDS,
    FIXTURES,
    REPOSITORY,
    draw_bars,
    read_csv,
    run_command,
    write_params,
)


def read_examples(page):
    return re.findall(r"```(?:python|yaml)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def test_the_documented_examples_run_through_the_pipeline_and_adapt(domains):
    """The examples are those of the first release, so programs that follow them keep working."""
    assert read_examples(REPOSITORY / "docs/extending.md") == read_examples(
        FIXTURES / "extending.md"
    )
    page, project = (FIXTURES / "extending.md").read_text(encoding="utf-8"), Path("project")
    init_project(project)
    for file, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL):
        with (project / file).open("a") as out:
            out.write(f"\n\n{code}")
    labels, rng = np.arange(30) % 3, np.random.default_rng(0)
    for name in ("black", "red"):
        images = [draw_bars(label, BACKGROUNDS[name], rng) for label in labels]
        np.savez(project / "data/raw" / name, images=images, labels=labels)
    presets = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    baselines = yaml.safe_load(re.search(r"Add `(min_entropy: .*?)`", page)[1])
    write_params(project, "data/raw", baselines=baselines)
    params = yaml.safe_load((project / "params.yaml").read_text())
    params |= {"preset": "mine", "presets": presets}
    (project / "params.yaml").write_text(yaml.safe_dump(params))

    run_command("dvc", "repro", cwd=project)
    rows = read_csv(project / "reports/mine/summary.csv")
    assert [(row["backbone"], row["source"], row["method"]) for row in rows] == [
        ("mlp", source, method)
        for method in ("source_only", "min_entropy")
        for source in ("black", "red")
    ]
    for record in read_json(project / "runs/mine/btda-min_entropy.json").values():
        assert max(record["curves"]["loss/entropy"].values()) > 0

    options = ["--method", "min_entropy", "--backbone", "mlp", "--steps", 4, "--no-track"]
    run_command(
        "amean", "adapt", domains / "black", domains / "red", "--out", "out", *options, cwd=project
    )
    assert read_json(project / "out/model.json")["backbone"] == "mlp"
