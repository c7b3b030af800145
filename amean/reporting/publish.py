"""Log a report's results to the MLflow runs that they belong to."""

import re

from amean.config.params import Params
from amean.files import compute_digest
from amean.reporting.report import Report
from amean.runs.run_logger import RunLogger
from amean.runs.tracking import Tracker

_TRANSFER_METRICS = ["gain", "ant", "rnt", "acc_mtda"]


def publish_report(report: Report, params: Params) -> None:
    """Gain, ANT and RNT go to each BTDA run, and the page and figures to a run named `report`."""
    tracker = Tracker(params.preset)
    tracker.terminate_orphaned_runs()
    keys = ["backbone", "source", "method", "seed"]
    metrics = report.seed_metrics.set_index(keys)[_TRANSFER_METRICS]
    for finished in report.runs:
        run, run_id = finished.run, finished.record["mlflow"]["run_id"]
        if not tracker.get_status(run_id):
            continue
        if params.oracle_settings:
            tracker.client.set_tag(run_id, "oracle_settings", "true")
        if run.setting == "btda" and not run.variant:
            values = metrics.loc[run.backbone, run.source, run.method, run.seed].dropna()
            RunLogger(tracker.client, run_id).log_summary_metrics(values.to_dict())

    key = compute_digest((report.directory / "report.html").read_bytes())
    query = f"tags.key = '{key}' and status = 'FINISHED'"
    if tracker.client.search_runs([tracker.experiment_id], query):
        return
    tags = {"setting": "report", "preset": params.preset, "key": key}
    with tracker.open_run("report", {}, tags) as logger:
        tracker.client.log_artifacts(logger.run_id, str(report.directory))
        for section in report.sections:
            for caption, png in section.figures.items():
                name = re.sub(r"[^\w-]+", "_", f"{section.title} {caption}", flags=re.ASCII)
                logger.attach_bytes(f"{name[-150:]}.png", png)
