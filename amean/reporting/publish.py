"""Log a report's results to the MLflow runs that they belong to."""

import re

from amean.config.params import Params
from amean.files import compute_digest
from amean.reporting.report import Report
from amean.runs.tracking import Tracker

_TRANSFER_METRICS = ["gain", "ant", "rnt", "acc_mtda"]


def publish_report(report: Report, params: Params) -> None:
    """Gain, ANT and RNT go to each BTDA run, and the page and figures to a run named `report`."""
    tracker = Tracker(params.preset)
    tracker.terminate_orphaned_runs()
    keys = ["backbone", "source", "method", "seed"]
    metrics = report.seed_metrics.set_index(keys)[_TRANSFER_METRICS]
    for finished in report.runs:
        run = finished.run
        has_metrics = run.setting == "btda" and not run.variant
        if not (has_metrics or params.oracle_settings):
            continue
        if not (logger := tracker.get_logger(finished.record["mlflow"]["run_id"])):
            continue
        if params.oracle_settings:
            logger.set_tag("oracle_settings", "true")
        if has_metrics:
            values = metrics.loc[run.backbone, run.source, run.method, run.seed].dropna()
            logger.log_summary_metrics(values.to_dict())

    key = compute_digest((report.directory / "report.html").read_bytes())
    if tracker.has_finished_run(key):
        return
    tags = {"setting": "report", "preset": params.preset, "key": key}
    with tracker.open_run("report", {}, tags) as logger:
        if not logger:
            return
        logger.attach_directory(report.directory)
        for section in report.sections:
            for caption, png in section.figures.items():
                name = re.sub(r"[^\w-]+", "_", f"{section.title} {caption}", flags=re.ASCII)
                logger.attach_bytes(f"{name[-150:]}.png", png)
