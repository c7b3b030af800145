"""Compare the methods, or the variants, of one backbone from their per-image predictions."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from amean.data.store import PreparedDataset
from amean.evaluation.intervals import Outcomes
from amean.evaluation.ranking import RankedMethod, TaskResults, average_tasks, rank_methods
from amean.evaluation.scoring import mark_correct
from amean.pipeline.record_encoding import decode_predictions
from amean.reporting.records import FinishedRun

_ResultsBySource = dict[str, TaskResults]


@dataclass(frozen=True)
class Comparison:
    """The ranking, by mean accuracy over `sources`, of the entries that ran from all of them."""

    sources: tuple[str, ...]
    image_count: int
    ranking: list[RankedMethod]
    runs: dict[str, list[FinishedRun]]
    """By entry, its runs on the blend."""


def compare_runs(
    dataset: PreparedDataset, runs: list[FinishedRun], baseline: str = "source_only"
) -> list[Comparison]:
    """Return a comparison for each set of sources that some entry covers, the largest first.

    An entry is a variant if the runs are an ablation's, and otherwise a method.
    """
    blend_runs = [finished for finished in runs if finished.run.setting != "mtda"]
    blend = _collect_results(dataset, blend_runs)
    mtda = _collect_results(dataset, [f for f in runs if f.run.setting == "mtda"])
    source_sets = {
        tuple(d for d in dataset.domains if d in by_source) for by_source in blend.values()
    }
    comparisons = []
    for sources in sorted(source_sets, key=lambda sources: (-len(sources), sources)):
        if outcomes := _average_sources(blend, sources):
            ranking = rank_methods(outcomes, baseline, _average_sources(mtda, sources))
            runs_by_name = {
                entry.name: [
                    f
                    for f in blend_runs
                    if _get_entry_name(f) == entry.name
                    and f.run.source in sources
                    and f.run.seed in entry.seeds
                ]
                for entry in ranking
            }
            image_count = next(iter(outcomes.values())).values.shape[1]
            comparisons.append(Comparison(sources, image_count, ranking, runs_by_name))
    return comparisons


def _get_entry_name(finished: FinishedRun) -> str:
    return finished.run.variant or finished.run.method


def _collect_results(
    dataset: PreparedDataset, runs: list[FinishedRun]
) -> dict[str, _ResultsBySource]:
    """The MTDA runs of one seed, one per sub-target, fill in one vector together."""
    results: dict[str, _ResultsBySource] = defaultdict(dict)
    for finished in runs:
        run = finished.run
        by_source = results[_get_entry_name(finished)]
        if run.source not in by_source:
            blend = [name for name in dataset.domains if name != run.source]
            by_source[run.source] = TaskResults(np.sort(dataset.get_indices(blend, test=True)), {})
        image_indices, correct_by_seed = by_source[run.source]
        indices = dataset.get_indices(run.targets, test=True)
        predictions = decode_predictions(finished.record["predictions"])
        correct = correct_by_seed.setdefault(run.seed, np.zeros(len(image_indices), dtype=bool))
        correct[image_indices.searchsorted(indices)] = mark_correct(dataset, indices, predictions)
    return results


def _average_sources(
    results: dict[str, _ResultsBySource], sources: tuple[str, ...]
) -> dict[str, Outcomes]:
    return {
        name: outcomes
        for name, by_source in results.items()
        if by_source.keys() >= set(sources)
        and (outcomes := average_tasks([by_source[source] for source in sources]))
    }
