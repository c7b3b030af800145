"""Download a file and verify its checksum."""

import hashlib
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from amean.errors import DataError
from amean.files import write_atomically
from amean.progress import console


def download_file(url: str, file: Path, md5: str) -> None:
    console.print(f"Downloading {url}")
    with write_atomically(file) as temporary:
        try:
            with urlopen(url, timeout=60) as response, temporary.open("wb") as stream:
                shutil.copyfileobj(response, stream)
        except (OSError, HTTPException) as error:
            raise DataError(f"cannot download {url} ({error}); save it as {file}") from None
        actual_md5 = hashlib.md5(temporary.read_bytes(), usedforsecurity=False).hexdigest()
        if actual_md5 != md5:
            raise DataError(f"{url} has MD5 {actual_md5}, expected {md5}; discarded")
