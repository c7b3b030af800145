"""The part of a report that covers one backbone."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from amean.config.params import Params
from amean.data.store import PreparedDataset
from amean.reporting import detail_tables, figures, ranking_tables, records
from amean.reporting.comparison import compare_runs
from amean.reporting.page import encode_thumbnail, sample_indices
from amean.reporting.published import build_published_table
from amean.reporting.records import FinishedRun
from amean.reporting.table import Table

_THUMBNAILS_PER_CLUSTER = 46


@dataclass
class Section:
    title: str
    conclusion: str = ""
    rankings: list[Table] = field(default_factory=list)
    ranking_rows: list[dict[str, Any]] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    details: list[Table] = field(default_factory=list)
    """Collapsed on the page."""
    figures: dict[str, bytes] = field(default_factory=dict)
    """PNG, by caption."""
    thumbnail_grids: dict[str, list[str]] = field(default_factory=dict)


def build_backbone_section(
    params: Params,
    dataset: PreparedDataset,
    all_runs: list[FinishedRun],
    seed_metrics: pd.DataFrame,
) -> Section:
    """`all_runs` and `seed_metrics` belong to one backbone."""
    runs = [finished for finished in all_runs if not finished.run.variant]
    backbone, record, data = runs[0].run.backbone, runs[0].record, params.active_preset.data
    steps = record["model"]["settings"]["train.steps"]
    conditions = f"{params.schedule} schedule, {steps:,} steps, {record['hardware']}"
    section = Section(f"{backbone} ({conditions})")
    _add_rankings(section, params, dataset, runs)
    _add_ablations(section, dataset, [finished for finished in all_runs if finished.run.variant])
    published = build_published_table(data.benchmark, backbone, seed_metrics, conditions)
    section.tables += [published] if published and not data.domains else []
    section.details.append(detail_tables.build_settings_table(params, backbone, runs))
    section.details += detail_tables.build_metric_tables(backbone, seed_metrics)
    for source, rows in records.tabulate_results(runs).groupby("source", sort=False):
        section.details.append(detail_tables.build_sub_target_table(backbone, str(source), rows))
    curves = figures.draw_accuracy_curves(records.tabulate_curves(runs))
    section.figures["Accuracy against step, in BTDA"] = curves
    _add_embeddings_and_thumbnails(section, dataset, runs)
    return section


def _add_rankings(
    section: Section, params: Params, dataset: PreparedDataset, runs: list[FinishedRun]
) -> None:
    backbone = runs[0].run.backbone
    comparisons = compare_runs(dataset, runs)
    # Source-only covers every source of the grid, so its own set may hold no other method.
    for comparison in [c for c in comparisons if len(c.ranking) > 1] or comparisons:
        ranked_runs = [finished for group in comparison.runs.values() for finished in group]
        arguments = backbone, comparison, detail_tables.list_tuned_methods(params, ranked_runs)
        section.conclusion = section.conclusion or ranking_tables.describe_winner(*arguments)
        section.rankings.append(ranking_tables.build_ranking_table(*arguments))
        section.ranking_rows += ranking_tables.list_ranking_rows(*arguments)


def _add_ablations(section: Section, dataset: PreparedDataset, runs: list[FinishedRun]) -> None:
    """A method's first variant is its baseline."""
    for method in dict.fromkeys(finished.run.method for finished in runs):
        variants = [finished for finished in runs if finished.run.method == method]
        backbone, baseline = variants[0].run.backbone, variants[0].run.variant
        section.tables += [
            ranking_tables.build_ablation_table(backbone, method, baseline, comparison)
            for comparison in compare_runs(dataset, variants, baseline)
        ]


def _add_embeddings_and_thumbnails(
    section: Section, dataset: PreparedDataset, runs: list[FinishedRun]
) -> None:
    """Each method's first run from the first source is shown."""
    source = runs[0].run.source
    first_runs: dict[str, FinishedRun] = {}
    for finished in runs:
        if finished.run.source == source and finished.run.setting != "mtda":
            first_runs.setdefault(finished.run.method, finished)
    arrays = {method: a for method, finished in first_runs.items() if (a := finished.load_arrays())}
    if arrays:
        for kind, png in figures.draw_embeddings(arrays, dataset.classes).items():
            section.figures[f"t-SNE of the features from {source}, by {kind}"] = png
    indices = dataset.get_indices(runs[0].run.targets)
    for method, partition in ((m, a["partition"]) for m, a in arrays.items() if "partition" in a):
        for cluster_id in np.unique(partition):
            members = indices[partition == cluster_id]
            caption = (
                f"Meta-sub-target {cluster_id} of {method}, from {source}: {len(members):,} images"
            )
            images = dataset.images.pixels[sample_indices(members, _THUMBNAILS_PER_CLUSTER)]
            section.thumbnail_grids[caption] = [encode_thumbnail(image, 48) for image in images]
