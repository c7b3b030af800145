"""Published accuracies, to show beside our own."""

import pandas as pd

from amean.reporting.table import Table, format_number

# Pooled accuracy with ResNet-50, as tabulated in the repository of CGCT (Roy et al., CVPR 2021).
_PUBLISHED = {
    "office31": {
        "source_only": {"amazon": 68.6, "dslr": 70.0, "webcam": 66.5, "mean": 68.4},
        "dan": {"amazon": 78.0, "dslr": 64.4, "webcam": 66.7, "mean": 69.7},
        "revgrad": {"amazon": 78.2, "dslr": 72.2, "webcam": 69.8, "mean": 73.4},
        "jan": {"amazon": 84.2, "dslr": 74.4, "webcam": 72.0, "mean": 76.9},
        "amean": {"amazon": 90.1, "dslr": 77.0, "webcam": 73.4, "mean": 80.2},
    },
    "office_home": {
        "source_only": {"mean": 46.4},
        "dan": {"mean": 54.4},
        "revgrad": {"mean": 57.9},
        "jan": {"mean": 57.1},
        "amean": {"mean": 64.0},
    },
}


def build_published_table(
    benchmark: str, backbone: str, seed_metrics: pd.DataFrame, conditions: str
) -> Table | None:
    """`seed_metrics` must cover the whole benchmark's blends."""
    if benchmark not in _PUBLISHED:
        return None
    note = (
        "Pooled accuracy in BTDA. Published: ResNet-50 fine-tuned on a GPU, as tabulated in the "
        "repository of CGCT (Roy et al., 2021). AMEAN's figure is the best of 1,000 or more "
        "checkpoints of 40,000 steps by test labels, with Office-31's true domains balanced. "
        f"Ours: {backbone}, {conditions}. Conditions differ, so this is no ranking."
    )
    header = [
        "method",
        "source",
        "published (oracle)",
        "ours, last step",
        "ours, best step (oracle)",
    ]
    table = Table(f"{backbone}: beside published results", note, header)
    domain_count = 3 if benchmark == "office31" else 4
    for method, accuracies in _PUBLISHED[benchmark].items():
        means = (
            seed_metrics[seed_metrics.method == method]
            .groupby("source")[["acc_btda", "acc_oracle"]]
            .mean()
        )
        if len(means) == domain_count:
            means.loc["mean"] = means.mean()
        for source, published in accuracies.items():
            if source in means.index:
                values = map(format_number, (published, *means.loc[source]))
                table.add_row(method, source, *values)
    return table if table.rows else None
