"""Save and restore a trainer's state."""

import io
import zipfile
from pathlib import Path

import torch

from amean.exits import describe_memory_error
from amean.files import write_atomically
from amean.progress import console
from amean.training.trainer import Trainer


def save_checkpoint(trainer: Trainer, path: Path) -> None:
    buffer = io.BytesIO()  # written by Python, so that a full disk raises OSError
    torch.save(trainer.state_dict(), buffer)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def restore_checkpoint(trainer: Trainer, path: Path) -> None:
    """Load the checkpoint at `path`, if any. A damaged one is reported, deleted and ignored."""
    if not path.exists():
        return
    buffer = io.BytesIO(path.read_bytes())
    try:
        with zipfile.ZipFile(buffer) as archive:  # torch.load does not verify the CRC-32 values
            if member := archive.testzip():
                raise zipfile.BadZipFile(f"wrong checksum of {member}")
        buffer.seek(0)
        state = torch.load(buffer, map_location="cpu", weights_only=True)
    except Exception as error:  # the errors of zipfile, pickle and torch share no base class
        if describe_memory_error(error):
            raise
        console.print(f"The checkpoint {path} is damaged ({error}): training restarts at step 0.")
        path.unlink(missing_ok=True)
        return
    trainer.load_state_dict(state)
