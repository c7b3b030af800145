"""A SQLite cache of float32 vectors. A damaged or unwritable file costs only recomputation."""

import sqlite3
import zlib
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from amean.files import get_cache_directory
from amean.progress import console

_LOCK_TIMEOUT_SECONDS = 600
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class VectorCache:
    """Each row has a CRC-32 of its key and value, since SQLite does not detect damaged blobs."""

    def __init__(self, name: str) -> None:
        self.file: Path = get_cache_directory() / f"{name}.db"
        self._writable = True

    def read_vectors(self, keys: Iterable[bytes]) -> dict[bytes, np.ndarray]:
        """The intact, finite vectors among `keys`."""
        query = "SELECT value, checksum FROM vectors WHERE key = ?"
        try:
            with closing(self._connect()) as database:
                rows = {
                    key: row for key in keys if (row := database.execute(query, [key]).fetchone())
                }
        except sqlite3.Error as error:
            self._report_error(error)
            return {}
        vectors = {
            key: vector
            for key, (value, checksum) in rows.items()
            if isinstance(value, bytes)
            and zlib.crc32(key + value) == checksum
            and np.isfinite(vector := np.frombuffer(value, np.float32)).all()
        }
        if damaged_count := len(rows) - len(vectors):
            console.print(
                f"The cache {self.file} has {damaged_count:,} damaged entries: recomputing"
            )
        return vectors

    def write_vectors(self, vectors: Mapping[bytes, np.ndarray]) -> None:
        """Commit the finite `vectors`, so an interrupted command keeps its earlier batches."""
        if not self._writable:
            return
        converted = {key: vector.astype(np.float32) for key, vector in vectors.items()}
        blobs = {key: v.tobytes() for key, v in converted.items() if np.isfinite(v).all()}
        rows = [(key, value, zlib.crc32(key + value)) for key, value in blobs.items()]
        try:
            with closing(self._connect()) as database, database:
                database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)
        except sqlite3.Error as error:
            self._report_error(error)

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.file, timeout=_LOCK_TIMEOUT_SECONDS)
        try:
            database.execute(
                "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, value, checksum)"
            )
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _report_error(self, error: sqlite3.Error) -> None:
        """Delete a corrupt file. After any other error, stop writing to it."""
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _CORRUPTION_CODES:
            console.print(f"The cache {self.file} is damaged ({error}): recomputing")
            try:
                self.file.unlink(missing_ok=True)
            except OSError:
                self._writable = False
        else:
            console.print(f"Cannot write the cache {self.file} ({error}): continuing without it")
            self._writable = False
