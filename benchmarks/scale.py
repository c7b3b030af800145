"""Wall time and peak memory of the commands, beside the backbone. Linux only.

    python -m benchmarks.scale DATA_DIR

It writes `reports/scale.csv`. The first rows use `aerial`, whose features are cached beforehand.
The others use synthetic embeddings of 768 dimensions in 31 classes, with a source of 3,000.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.adapt_tasks import DOMAINS

_TARGET_SIZES = (10_000, 1_000_000)
_CLASS_COUNT, _FEATURE_DIM, _SOURCE_SIZE, _CHUNK_SIZE = 31, 768, 3000, 20_000


def write_embeddings(file: Path, count: int, *, is_source: bool) -> None:
    """Noisy class means. A target row is also shifted, as one of three domains."""
    means = np.random.default_rng(0).standard_normal((_CLASS_COUNT + 3, _FEATURE_DIM), np.float32)
    rng, fields = np.random.default_rng(count), {"path": pa.string(), "label": pa.string()}
    schema = pa.schema(fields | {"embedding": pa.list_(pa.float32(), _FEATURE_DIM)})
    with pq.ParquetWriter(file, schema, compression="none", use_dictionary=False) as writer:
        for start in range(0, count, _CHUNK_SIZE):
            rows = np.arange(start, min(start + _CHUNK_SIZE, count))
            vectors = means[rows % _CLASS_COUNT] + 2 * rng.standard_normal(
                (len(rows), _FEATURE_DIM), np.float32
            )
            vectors += 0 if is_source else means[_CLASS_COUNT + rows % 3]
            embeddings = pa.FixedSizeListArray.from_arrays(vectors.ravel(), _FEATURE_DIM)
            writer.write_table(
                pa.table(
                    [rows.astype(str), (rows % _CLASS_COUNT).astype(str), embeddings], schema=schema
                )
            )


def measure_command(*arguments: object) -> dict[str, float]:
    """Peak memory is the peak resident set, which includes the pages of mapped files."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "amean", *map(str, arguments), "--overwrite"])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"amean {arguments[0]} failed")
    return {"seconds": time.perf_counter() - start, "peak_gb": usage.ru_maxrss * 1024 / 1e9}


def main() -> None:
    aerial, rows = Path(sys.argv[1]).absolute() / "aerial", {}
    with TemporaryDirectory() as name:
        directory = Path(name)
        target, options = directory / "target.txt", ("--out", directory / "model", "--no-track")
        files = [
            file
            for domain in DOMAINS["aerial"][1:]
            for file in sorted((aerial / domain).rglob("*.jpg"))
        ]
        target.write_text("".join(f"{file}\n" for file in files))
        measure_command("adapt", aerial / "aid", target, *options)
        rows["`adapt` again on `aerial`, 660 + 1,260 images"] = measure_command(
            "adapt", aerial / "aid", target, *options
        )
        rows["`predict` on those 1,260 images"] = measure_command(
            "predict", directory / "model", target, "--out", directory / "labels.csv"
        )
        source, target = directory / "source.parquet", directory / "target.parquet"
        write_embeddings(source, _SOURCE_SIZE, is_source=True)
        for count in _TARGET_SIZES:
            write_embeddings(target, count, is_source=False)
            rows[f"`adapt` on {count:,} embeddings"] = measure_command(
                "adapt", source, target, *options
            )
    table = pd.DataFrame(rows).T.rename_axis("case")
    table.to_csv("reports/scale.csv", float_format="%.2f")
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
