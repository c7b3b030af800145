"""Report tracking failures as warnings, so that they never stop training or discard its output."""

import time
from collections.abc import Callable

from amean.progress import console

_MAX_CONSECUTIVE_FAILURES = 2
_SUSPENSION_SECONDS = 300


class FailureGuard:
    """A circuit breaker: after two consecutive failures, calls are skipped for five minutes.

    Each call to an unreachable server would otherwise block for its retries and timeouts.
    """

    def __init__(self) -> None:
        self.messages: list[str] = []
        """Each distinct failure, which is printed once."""
        self._consecutive_failures, self._failure_time = 0, 0.0

    def try_call[T](self, function: Callable[[], T], *, force: bool = False) -> T | None:
        """Return None if `function` failed or was skipped. `force` overrides a suspension."""
        is_recent = time.monotonic() - self._failure_time < _SUSPENSION_SECONDS
        if self._consecutive_failures >= _MAX_CONSECUTIVE_FAILURES and is_recent and not force:
            return None
        try:
            result = function()
        except Exception as error:  # the client libraries of the stores share no base class
            self._consecutive_failures += 1
            self._failure_time = time.monotonic()
            if (message := str(error)) not in self.messages:
                self.messages.append(message)
                console.print(f"Warning: tracking failed, which changes no result. {message}")
            return None
        self._consecutive_failures = 0
        return result
