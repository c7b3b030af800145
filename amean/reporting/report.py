"""The `metrics` stage: a preset's tables, figures and page."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from amean.config.params import Params
from amean.data.manifest import escape_cell
from amean.data.store import PreparedDataset
from amean.evaluation.transfer import TASK_COLUMNS, compute_seed_metrics, summarize_seeds
from amean.files import read_json, write_json
from amean.reporting import records
from amean.reporting.page import encode_data_uri, write_page
from amean.reporting.ranking_tables import build_mlflow_url
from amean.reporting.records import FinishedRun
from amean.reporting.sections import Section, build_backbone_section
from amean.reporting.study import build_study_table, draw_study_figures
from amean.runs import project

_ROW_KEYS = [*TASK_COLUMNS, "method"]


@dataclass(frozen=True)
class Report:
    directory: Path
    runs: list[FinishedRun]
    seed_metrics: pd.DataFrame
    sections: list[Section]


def write_report(params: Params) -> Report:
    dataset = PreparedDataset(project.get_prepared_directory(params.preset))
    runs = records.load_finished_runs(params, dataset)
    plain_runs = [finished for finished in runs if not finished.run.variant]
    results, curves = records.tabulate_results(plain_runs), records.tabulate_curves(plain_runs)
    best_accuracy = curves.groupby([*_ROW_KEYS, "seed"]).accuracy.max().rename("acc_oracle")
    seed_metrics = compute_seed_metrics(results).join(best_accuracy, on=[*_ROW_KEYS, "seed"])
    sections = [
        build_backbone_section(params, dataset, [f for f in runs if f.run.backbone == name], rows)
        for name, rows in seed_metrics.groupby("backbone", sort=False)
    ]
    for source in params.tune.sources:
        study = read_json(project.get_stage_file(params.preset, f"tune-{source}"))
        tables, figures = [build_study_table(study)], draw_study_figures(study)
        sections.append(Section(f"Tuning from {source}", tables=tables, figures=figures))
    report = Report(project.get_report_directory(params.preset), runs, seed_metrics, sections)
    report.directory.mkdir(parents=True, exist_ok=True)
    _write_csv_files(report, results, curves, params.oracle_settings)
    _write_headline_metrics(report, params)
    _write_documents(report, params, dataset)
    return report


def _write_csv_files(
    report: Report, results: pd.DataFrame, curves: pd.DataFrame, is_oracle: bool
) -> None:
    oracle_accuracy = report.seed_metrics.groupby(_ROW_KEYS).acc_oracle.mean()
    means = curves.groupby([*_ROW_KEYS, "step"], sort=False).accuracy.mean().reset_index()
    means["series"] = means.method + ", " + means.backbone + " from " + means.source
    frames = {
        "results": results,
        "summary": summarize_seeds(report.seed_metrics).join(oracle_accuracy, on=_ROW_KEYS),
        "ranking": pd.DataFrame(row for s in report.sections for row in s.ranking_rows),
        "ablation": records.tabulate_ablations(report.runs),
        "curves": means,
    }
    for name, frame in frames.items():
        escaped = frame.map(lambda value: escape_cell(value) if isinstance(value, str) else value)
        marked = escaped.assign(oracle_settings=True) if is_oracle else escaped
        path = report.directory / f"{name}.csv"
        marked.to_csv(path, index=False, float_format="%.4f", lineterminator="\n")


def _write_headline_metrics(report: Report, params: Params) -> None:
    """Write the accuracies of the first ranking, with the baselines reduced to the best one."""
    rows = report.sections[0].ranking_rows
    metrics: dict[str, float] = {}
    for row in (row for row in rows if row["sources"] == rows[0]["sources"]):
        name = "best_baseline" if row["method"] in params.baselines else row["method"]
        metrics.setdefault(name, round(row["accuracy"], 2))
    metrics = dict(sorted(metrics.items()))
    content = {"oracle": metrics} if params.oracle_settings else metrics
    write_json(report.directory / "metrics.json", content)


def _write_documents(report: Report, params: Params, dataset: PreparedDataset) -> None:
    sections, directory = report.sections, report.directory
    tables = [table for section in sections for table in section.rankings]
    tables += [table for section in sections for table in (*section.tables, *section.details)]
    for table in tables if params.oracle_settings else []:
        table.title += " (oracle: the settings were tuned with target labels)"
    summary = "\n".join(f"- {section.title}. {section.conclusion}".strip() for section in sections)
    markdown = [f"# {params.preset}", summary, *(table.to_markdown() for table in tables)]
    latex = ["% Needs booktabs, graphicx and xcolor.", *(table.to_latex() for table in tables)]
    for name, blocks in (("report.md", markdown), ("tables.tex", latex)):
        (directory / name).write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    experiment_id = report.runs[0].record["mlflow"]["experiment_id"]
    for page in ("report.html", "sheets.html"):
        write_page(
            directory / page,
            page,
            params=params,
            dataset=dataset,
            sections=sections,
            experiment_url=build_mlflow_url(experiment_id),
            encode_data_uri=encode_data_uri,
        )
