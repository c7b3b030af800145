"""Convert errors and signals to a command's exit status."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from amean.errors import AmeanError


@contextmanager
def report_errors() -> Iterator[None]:
    """Print an expected error without a traceback. SIGTERM unwinds the stack, as Ctrl-C does."""
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        yield
    except (AmeanError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
