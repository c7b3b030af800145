"""Interleave several training runs in one process, each on its own CUDA stream.

The kernels of a small network fill a fraction of a GPU. Processes take turns on a GPU, whereas
streams share it, so the graphs of several runs execute at once.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch


class _RunContext:
    """The stream and the random state of one run, which make it independent of the others."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._cuda_state = torch.Generator(device)
        self._host_state = torch.get_rng_state()

    def is_idle(self) -> bool:
        return self._stream is None or bool(self._stream.query())

    @contextmanager
    def activate(self) -> Iterator[None]:
        torch.set_rng_state(self._host_state)
        if self._stream is None:
            yield
        else:
            generator = torch.cuda.default_generators[self._stream.device.index]
            previous_state = generator.graphsafe_get_state()
            generator.graphsafe_set_state(self._cuda_state)
            try:
                with torch.cuda.stream(self._stream):
                    yield
            finally:
                generator.graphsafe_set_state(previous_state)
        self._host_state = torch.get_rng_state()


def run_concurrently[Result](
    runs: Iterable[Iterator[Result | None]], device: torch.device, stream_count: int
) -> Iterator[Result]:
    """Advance up to `stream_count` runs in turn, and yield their results as they finish.

    Args:
        runs: generators such as `iterate_training`, which yield None before they wait for the
            device, and then their result. Each computes what it would compute alone.
        device: a CUDA device, or the CPU, where the runs take turns.
        stream_count: at most 32, the size of torch's stream pool.
    """
    pending = iter(runs)
    free_contexts = [_RunContext(device) for _ in range(stream_count)]
    active: deque[tuple[_RunContext, Iterator[Result | None]]] = deque()
    while True:
        if free_contexts and (run := next(pending, None)):
            if device.type == "cuda":  # the run's data may still be in transfer
                torch.cuda.current_stream(device).synchronize()
            active.appendleft((free_contexts.pop(), run))
        if not active:
            return
        # Without an idle stream, wait for the run whose work was queued first.
        context, run = entry = next((entry for entry in active if entry[0].is_idle()), active[0])
        active.remove(entry)
        with context.activate():
            result = next(run)
        if result is None:
            active.append(entry)
        else:
            free_contexts.append(context)
            yield result
