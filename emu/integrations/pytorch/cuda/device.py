"""The rank's GPU: its memory, its current stream, and the way to the ledger."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TYPE_CHECKING, Any

import torch

from emu.common.units import show_size
from emu.errors import EmuError
from emu.gpu.allocator import Block, Cache
from emu.gpu.launches import NO_STREAM, Launches, Mark, Order
from emu.gpu.prices import OPERATOR, Work, room_in

if TYPE_CHECKING:
    from emu.ledger.records import Finding
    from emu.runtime.rank.gpu_port import GpuPort

_BLOCK = 512  # torch's allocator hands out multiples of this
_POOLED_STREAMS = 32  # as in torch, whose `Stream()` deals them out in turn
_POLL, _POLL_SHARE, _LONGEST_POLL = 1e-7, 1 / 32, 1e-3

current: Device | None = None  # None on a machine without GPUs


class Allocation:
    """The mark on a storage that is on the GPU. It lives as long as the storage does."""

    __slots__ = ("block", "memory", "size", "sources", "where")

    def __init__(self, memory: Memory, where: torch.device) -> None:
        self.memory, self.where, self.size = memory, where, 0
        self.block: Block | None = None
        self.sources: dict[Allocation, int] | None = None  # while a fused kernel has not written it

    def resize(self, size: int) -> None:
        size = -(-size // _BLOCK) * _BLOCK
        if size != self.size:
            self.memory.change(size - self.size)
            if self.block:
                self.memory.cache.freed.append(self.block)
            self.size, self.block = (
                size,
                self.memory.cache.take(size, get().selected.stream) if size else None,
            )
        self.sources = None

    def __del__(self) -> None:
        if self.block:
            self.memory.allocated -= self.size
            self.memory.cache.freed.append(self.block)


class Memory:
    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self.cache = Cache(limit and room_in(limit))
        self.allocated = self.peak = 0
        self.most = 0  # a peak that the script cannot reset

    def check(self, size: int) -> None:
        if self.limit is not None and self.allocated + size > room_in(self.limit):
            raise torch.OutOfMemoryError(
                f"CUDA out of memory. Tried to allocate {show_size(size)}. The GPU has "
                f"{show_size(self.limit)} (cluster.memory), of which tensors can have "
                f"{show_size(room_in(self.limit))}, and {show_size(self.allocated)} is in use."
            )

    def change(self, size: int) -> None:
        if (total := self.allocated + size) > self.peak:
            self.check(size)
            self.peak, self.most = total, max(self.most, total)
        self.allocated = total


class _Selection(threading.local):
    index = stream = 0


class Device:
    """Whichever index a script gives it, a rank has one GPU."""

    def __init__(self, port: GpuPort, warn: Callable[[str], None]) -> None:
        self.port, self.gpu, self.warn = port, port.gpu, warn
        self.launches, self.memory = Launches(self._tell), Memory(self.gpu.memory)
        self.selected = _Selection()
        self.mode: Any = None  # once the script has used the GPU
        self.clock_origins: dict[str, float] = {}
        self.call_stream: dict[Any, int] = {}  # NCCL's own streams
        self._streams, self._viewing = count(), 0.0
        self._polled_after, self._polled = 0, 0.0  # so many operators; seconds

    def _tell(self, orders: list[Order], ask: bool) -> Finding | None:
        try:
            return self.port.tell(orders, ask)
        except EmuError as error:  # as in CUDA, a failure shows at whatever comes next
            raise torch.distributed.DistBackendError(str(error)) from None

    def new_stream(self) -> int:
        return 1 + next(self._streams) % _POOLED_STREAMS

    def place(self, storage: Any, where: torch.device) -> None:
        """Count a storage as the GPU's, at the size that it has now."""
        allocation = storage._on_gpu or Allocation(self.memory, where)
        allocation.resize(storage.nbytes())
        storage._on_gpu = allocation

    def kernel(self, seconds: float, host_seconds: float) -> None:
        self.launches.kernel(self.selected.stream, self._viewing + host_seconds, seconds)
        self._viewing = 0.0

    def run(self, work: Work, hosted: bool = True) -> None:
        self.kernel(self.gpu.seconds(work), self.gpu.host_seconds(work) if hosted else 0.0)

    def view(self) -> None:
        """The host pays for it with its next kernel."""
        self._viewing += OPERATOR / self.gpu.speed

    def borrow(self, size: int, where: torch.device) -> None:
        """Memory that a kernel holds only while it runs."""
        Allocation(self.memory, where).resize(size)

    def transfer(self, size: int, wait: bool = True, pinned: bool = False) -> None:
        self.launches.copy(self.selected.stream, self.gpu.launch, self.gpu.copy_seconds(size, pinned))
        if wait:
            self.synchronize_stream()

    def synchronize_stream(self) -> None:
        self.launches.synchronize(self.launches.mark(self.selected.stream))

    @contextmanager
    def calls_on(self, line: Any) -> Iterator[int]:
        """Calls in this block go on the library's stream for `line`, behind the current stream's work."""
        launches = self.launches
        stream = self.call_stream.setdefault(line, _POOLED_STREAMS + 1 + len(self.call_stream))
        launches.host(self.gpu.launch)
        launches.wait(stream, launches.mark(self.selected.stream))
        launches.route(stream)
        try:
            yield stream
        finally:
            launches.route(NO_STREAM)

    def wait_for(self, mark: Mark) -> None:
        self.launches.wait(self.selected.stream, mark)

    def has_reached(self, mark: Mark) -> bool:
        if self.launches.time_of(mark) is not None:
            self._polled = 0.0
            return True
        self.poll()
        return False

    def poll(self) -> None:
        """In a loop that does nothing else, a poll costs a share of its time so far, so it soon ends."""
        if self.mode.count != self._polled_after:
            self._polled_after, self._polled = self.mode.count, 0.0
        seconds = max(_POLL, min(self._polled * _POLL_SHARE, _LONGEST_POLL))
        self._polled += seconds
        self.launches.host(seconds)

    def end(self) -> None:
        allocated, held = self.memory.most, self.memory.cache.most_held
        room = room_in(self.gpu.memory) if self.gpu.memory else held
        self.launches.memory(allocated, max(allocated, min(held, room)))
        self.launches.synchronize()


def get() -> Device:
    assert current
    return current


def in_use() -> Device | None:
    return current if current and current.mode else None


def location(tensor: torch.Tensor) -> torch.device | None:
    """The GPU that a tensor is on, if any. A wrapper, such as a DTensor, is where its contents are."""
    kind = type(tensor)
    if kind is not torch.Tensor and hasattr(kind, "__tensor_flatten__"):
        inner = getattr(tensor, tensor.__tensor_flatten__()[0][0])
        return location(inner)
    try:
        allocation = storage_of(tensor)._on_gpu
    except (NotImplementedError, RuntimeError):  # a sparse tensor has no storage
        return getattr(tensor, "_on_gpu", None)
    return allocation and allocation.where


def tensors_in(thing: Any) -> list[torch.Tensor]:
    if isinstance(thing, torch.Tensor):
        return [thing]
    if isinstance(thing, list | tuple):
        return [tensor for each in thing for tensor in tensors_in(each)]
    return []


storage_of: Callable[[torch.Tensor], Any] = torch._C.TensorBase.untyped_storage
torch.UntypedStorage._on_gpu, torch.UntypedStorage._on_host = None, False
