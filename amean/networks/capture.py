"""Capture a function as a CUDA graph, and replay it with one launch."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch

from amean.progress import console

WARMUP_CALLS = 2
"""Eager calls before the capture, which create optimizer state and library workspaces."""


class CapturedFunction:
    """Run a function eagerly `WARMUP_CALLS` times, then capture it and replay the graph.

    The function must have no result, change only tensors that outlive it, and change them in place.
    If the capture fails, a message is printed and every later call is eager.

    Args:
        device: on any other device than CUDA, every call is eager.
        generators: the CUDA generators that the function uses, other than the default one.
    """

    def __init__(self, device: torch.device, generators: Sequence[torch.Generator] = ()) -> None:
        self._device, self._generators = device, generators
        self._enabled = device.type == "cuda"
        self._call_count = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._side_stream: torch.cuda.Stream | None = None

    @property
    def is_captured(self) -> bool:
        return self._enabled and self._graph is not None

    def run(self, function: Callable[[], None]) -> None:
        if self._enabled and self._graph is None:
            self._call_count += 1
            with self._use_capture_stream():
                if self._call_count < WARMUP_CALLS:
                    function()
                    return
                if self._call_count == WARMUP_CALLS:
                    self._check_synchronization(function)
                    return
                self._try_capture(function)
        if self._enabled and self._graph is not None:
            self._graph.replay()
        else:
            function()

    @contextmanager
    def _use_capture_stream(self) -> Iterator[None]:
        """CUDA cannot capture the default stream, so a side stream replaces it."""
        current = torch.cuda.current_stream(self._device)
        if current != torch.cuda.default_stream(self._device):
            yield
            return
        self._side_stream = self._side_stream or torch.cuda.Stream(self._device)
        self._side_stream.wait_stream(current)
        with torch.cuda.stream(self._side_stream):
            yield
        current.wait_stream(self._side_stream)

    def _check_synchronization(self, function: Callable[[], None]) -> None:
        """Call `function` eagerly, and rule out a capture if it waits for the device.

        The capture itself cannot be checked: torch 2.14 synchronizes at its first random operation.
        """
        previous_mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as messages:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                function()
            finally:
                torch.cuda.set_sync_debug_mode(previous_mode)
        if any("called a synchronizing CUDA operation" in str(m.message) for m in messages):
            self._disable_capture("the step synchronizes with the host")

    def _disable_capture(self, reason: str) -> None:
        self._enabled = False
        console.print(f"CUDA graph capture failed, so training runs eagerly: {reason}")

    def _try_capture(self, function: Callable[[], None]) -> None:
        free_bytes, total_bytes = torch.cuda.mem_get_info(self._device)
        if free_bytes < total_bytes / 2:  # the pools of deleted graphs are not freed in a capture
            gc.collect()
            torch.cuda.empty_cache()
        self._graph = torch.cuda.CUDAGraph()
        try:
            self._capture(self._graph, function)
        except RuntimeError as error:
            self._disable_capture(str(error).partition("\n")[0])
            # An aborted capture leaves the generators in capture mode. A complete one resets them.
            self._capture(torch.cuda.CUDAGraph(), lambda: None)

    def _capture(self, graph: torch.cuda.CUDAGraph, function: Callable[[], None]) -> None:
        with warnings.catch_warnings(action="ignore"), _isolate_capture():
            # torch 2.11 needs the registration, and later releases deprecate it.
            if register := getattr(graph, "register_generator_state", None):
                for generator in self._generators:
                    register(generator)
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                function()
            except BaseException:
                with suppress(RuntimeError):
                    graph.capture_end()
                raise
            graph.capture_end()


def step_optimizer(optimizer: torch.optim.Optimizer) -> None:
    """Step a fused optimizer, whose `capturable` flag must say whether a capture is in progress."""
    for group in optimizer.param_groups:
        is_cuda = group["params"][0].is_cuda
        group["capturable"] = is_cuda and torch.cuda.is_current_stream_capturing()
    optimizer.step()


@contextmanager
def _isolate_capture() -> Iterator[None]:
    """Destroy no other graph during a capture, and give the graph its own cuBLAS workspace.

    Before torch 2.16, destroying a graph frees its stream's workspace, even if another graph uses
    it. A workspace that is allocated during a capture belongs to that graph's memory pool instead.
    """
    gc_enabled = gc.isenabled()
    gc.disable()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if gc_enabled:
            gc.enable()
