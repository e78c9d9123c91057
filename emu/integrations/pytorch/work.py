"""Calls under way, and their futures.

Emulated time learns that a rank waits only from `Handle.wait`. So a future stays unfinished until
the rank needs it, and whatever the rank computes meanwhile overlaps the call.
"""

from __future__ import annotations

import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from emu.errors import CallTimeoutError, EmuError
from emu.integrations.pytorch.compiler import not_compiled
from emu.integrations.pytorch.cuda import device
from emu.runtime.rank import agent
from emu.runtime.rank.comm import Handle

if TYPE_CHECKING:
    from emu.gpu.launches import Mark
    from emu.runtime.rank.comm import Comm

_promised: dict[Any, EmulatedWork] = {}  # unfinished futures, oldest first
_IDLE_SECONDS, _IDLE_CPU = 1.0, 0.005


def torch_error(error: EmuError, title: str, timeout: float | None) -> Exception:
    if isinstance(error, CallTimeoutError) and timeout is not None:
        waits = str(error).partition("\n")[2]
        return dist.DistBackendError(
            f"{title}: Timed out after {timeout * 1000:.0f} ms of emulated time:\n{waits}"
        )
    return dist.DistBackendError(str(error))


class EmulatedWork(dist.Work):
    """`store` gets what the handles return, and puts it in `tensors`.

    Until then the work is in `unwaited`, which keeps it alive while only C++ holds it.
    """

    def __init__(
        self,
        comm: Comm,
        title: str,
        handles: Sequence[Handle],
        tensors: Sequence[torch.Tensor],
        store: Callable[..., None],
        timeout: float | None,
        unwaited: dict[EmulatedWork, None],
    ) -> None:
        super().__init__()
        self.patience, self._source = timeout, -1
        self._comm, self._title, self._handles, self._tensors = comm, title, handles, list(tensors)
        self._store, self._unwaited = store, unwaited
        self._lock = threading.RLock()
        self._error: Exception | None = None
        self._future: Any = None
        self._mark: Mark | None = None  # where it ends on the library's stream, if it is on a GPU
        self.watching: Callable[[], AbstractContextManager[None]] = nullcontext  # surrounds its end
        self.queue: object = None  # set if the library runs it only after those before it in `unwaited`
        unwaited[self] = None

    @property
    def is_on_gpu(self) -> bool:
        return self._mark is not None

    def end_at(self, mark: Mark) -> None:
        """A wait for a call on a GPU only holds up the current stream, so no timeout applies."""
        self._mark, self.patience = mark, None

    @not_compiled
    def wait(self, timeout: timedelta | None = None) -> bool:
        """After a timeout of its own the call stays under way. After the group's, it has failed."""
        if timeout:
            self._values(timeout.total_seconds())
        if error := self.exception():
            raise error
        return True

    @not_compiled
    def exception(self) -> Exception | None:
        if self._mark:
            device.get().wait_for(self._mark)
        while self.queue and self in self._unwaited and (earliest := next(iter(self._unwaited))) is not self:
            earliest.exception()
        with self._lock:
            if self not in self._unwaited:
                return self._error
            try:
                with self._comm.untimed(), self.watching():
                    self._store(*self._values(self.patience))
            except Exception as error:
                self._error = error
                with suppress(EmuError):
                    for handle in self._handles:
                        handle.abandon()
            if self._handles and (status := self._handles[0].status):
                self._source = status.source
            self._handles = ()
            del self._unwaited[self]
            promised = _promised.pop(self._future, None)
        if promised:
            self._complete()
        return self._error

    def _values(self, timeout: float | None) -> list[Any]:
        if gpu := device.in_use():
            gpu.launches.flush()
        try:
            return [handle.wait(timeout) for handle in self._handles]
        except EmuError as error:
            raise torch_error(error, self._title, timeout) from None

    @not_compiled
    def is_completed(self) -> bool:
        if gpu := device.in_use():
            gpu.launches.flush()
        if self._mark and not self._handles:  # its values are here, which says nothing of its time
            return device.get().has_reached(self._mark)
        with suppress(EmuError):  # a call that has failed is over too
            if not all(handle.test() for handle in self._handles):
                return False
        self.exception()
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._tensors

    def source_rank(self) -> int:
        self.wait()
        return self._source

    _source_rank = source_rank

    @not_compiled
    def get_future(self) -> Any:
        in_backward = torch._C._current_graph_task_id() != -1
        if self._future is None and in_backward and torch._C._current_autograd_node() is None:
            # Among the callbacks that end backward. DDP may wait in C++ before ours could run.
            _finish_all()
            self.wait()
        with self._lock:
            if self._future is None:
                self._future = torch.futures.Future()
                if self not in self._unwaited:
                    self._complete()
                else:
                    _promised[self._future] = self
                    _start_rescuer()
                    if in_backward:  # this runs before DDP's own callback, which waits in C++
                        torch.autograd.Variable._execution_engine.queue_callback(_finish_all)
            return self._future

    def _complete(self) -> None:
        if self._error:
            self._future.set_exception(self._error)
        else:
            self._future.set_result(self._tensors)


@not_compiled
def _finish_all() -> None:
    """Also the calls that the futures' own callbacks make."""
    errors = []
    while promised := list(_promised.values()):
        errors += [work.exception() for work in promised]
    if error := next(filter(None, errors), None):
        raise error


def forget() -> None:
    _promised.clear()


def patch_futures() -> None:
    """`then` and `collect_all` return plain futures, so every future must know how to wait for ours."""
    plain_wait, plain_done = torch._C.Future.wait, torch._C.Future.done

    def needed(future: Any) -> list[EmulatedWork]:
        """A future that is not ours may hang on any of ours."""
        if plain_done(future):
            return []
        return [work] if (work := _promised.get(future)) else list(_promised.values())

    @not_compiled
    def wait(future: Any) -> Any:
        while works := needed(future):
            works[0].exception()
        return plain_wait(future)

    @not_compiled
    def done(future: Any) -> bool:
        for work in needed(future):
            work.is_completed()
        return plain_done(future)

    future_class: Any = torch._C.Future
    future_class.wait, future_class.done = wait, done


def patch_reducer() -> None:
    """Under `join`, DDP hands a work to C++ and forgets it. Its Python half must outlive the wait."""
    reducer_class: Any = dist.Reducer
    plain, kept = reducer_class._set_forward_pass_work_handle, WeakKeyDictionary[Any, Any]()

    def keeping(reducer: Any, work: Any, *rest: Any) -> None:
        kept[reducer] = work
        plain(reducer, work, *rest)

    reducer_class._set_forward_pass_work_handle = keeping


@cache
def _start_rescuer() -> None:
    threading.Thread(target=_rescue, name="emu-futures", daemon=True).start()


def _rescue() -> None:
    """A rank that sleeps outside any call may be waiting, in a way that we cannot see, for a callback."""
    while True:
        oldest, cpu = list(_promised)[:1], time.process_time()
        time.sleep(_IDLE_SECONDS)
        idle = time.process_time() - cpu < _IDLE_CPU
        if oldest and idle and not _in_call() and oldest[0] in _promised:
            with suppress(Exception):  # the futures hold it
                _finish_all()


def _in_call() -> bool:
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return any(frame.f_code.co_filename == agent.__file__ for stack in stacks for frame, _ in stack)
