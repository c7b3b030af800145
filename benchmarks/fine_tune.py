"""A short fine-tuning run on Office-31. Writes `reports/fine_tune.csv`.

    python -m benchmarks.fine_tune

AMEAN trains all of ResNet-50 from amazon, for few enough steps that a CPU can do it.
"""

from dataclasses import replace

import pandas as pd

from amean.config.loading import load_params
from amean.data.store import PreparedDataset
from amean.exits import report_errors
from amean.pipeline.preparation import prepare
from amean.pipeline.run_spec import RunSpec
from amean.runs import project
from benchmarks.pipeline_runs import collect_records


def main() -> None:
    params = replace(load_params(), preset="office31", workers=1)
    if not project.get_prepared_directory(params.preset).exists():
        prepare(params)
    overrides = {"train.steps": 90, "train.evaluations": 3}
    task = ("resnet50-fine-tuned", "amazon", ("dslr", "webcam"))
    run = RunSpec("amean", *task, "amean", "btda", 0, overrides=overrides)
    record = collect_records(
        params, PreparedDataset(project.get_prepared_directory(params.preset)), [run]
    )[run.name]
    curve = pd.Series(record["curves"]["accuracy/pooled"], name="accuracy").rename_axis("step")
    curve.to_csv("reports/fine_tune.csv", float_format="%.1f")
    print(curve.to_string())


if __name__ == "__main__":
    with report_errors():
        main()
