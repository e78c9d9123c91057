"""What all calls of one process group share, and its messages from rank to rank."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from emu.errors import CallTimeoutError
from emu.integrations.pytorch.library import DEFAULT_TIMEOUTS, Library
from emu.integrations.pytorch.tensors import Assumed, array_of, cast_doubt, is_hollow
from emu.integrations.pytorch.work import EmulatedWork
from emu.runtime.rank.comm import ANY, Comm, Handle
from emu.runtime.rank.sites import call_site


class Messages:
    """Each public method that takes tensors is the operator of that name in `torch.ops.c10d`."""

    def __init__(self, comm: Comm, library: str, timeout: timedelta) -> None:
        self.comm, self.library, self.timeout = comm, Library(library, comm), timeout
        self.started, self.may_time_out = 0, False
        self._unwaited_messages: dict[EmulatedWork, None] = {}
        self._monitored = 0

    def seconds(self, timeout: timedelta) -> float | None:
        """None for torch's default, so that a hang gets our report of who waits for whom."""
        if timeout == DEFAULT_TIMEOUTS[self.library.name]:
            return None
        self.may_time_out = True
        return timeout.total_seconds()

    def send(self, tensors: list[Tensor], target: int, tag: int) -> EmulatedWork:
        title = self._begin_message("send", tensors, target, tag)
        handle = self.library.for_message(tag).send(
            array_of(tensors[0]), target, self.library.tag_of(tag), wait=False
        )
        return self._work(title, [handle], tensors, lambda _: None, self._unwaited_messages)

    def recv(self, tensors: list[Tensor], source: int | None, tag: int) -> EmulatedWork:
        title = self._begin_message("recvAnySource" if source is ANY else "recv", tensors, source, tag)
        array_of(tensors[0])  # refuses now what could not be filled later
        handle, site = (
            self.library.for_message(tag).receive(source, self.library.tag_of(tag), wait=False),
            call_site(),
        )
        return self._work(
            title,
            [handle],
            tensors,
            lambda got: self.deliver(got, tensors[0], site),
            self._unwaited_messages,
        )

    def recv_any_source(self, tensors: list[Tensor], tag: int) -> EmulatedWork:
        if not self.library.is_gloo:
            self.library.objects("refuses recv without a source")
        return self.recv(tensors, ANY, tag)

    def _begin_message(self, call: str, tensors: list[Tensor], peer: int | None, tag: int) -> str:
        if tag < 0 and self.library.is_gloo:
            self.library.objects("refuses a negative tag")
        self.library.check_contiguous(call.removesuffix("AnySource"), tensors, RuntimeError)
        if not self.library.is_gloo:
            self.library.check_types(tensors)
        if self.library.is_gloo and peer == self.comm.rank:
            self.library.objects("refuses a message from a rank to itself")
        return self.library.announce(call, tensors)

    def deliver(self, message: np.ndarray, tensor: Tensor, site: str) -> None:
        """As in Gloo, the bytes go to the front of the tensor, whatever its type."""
        into = array_of(tensor)
        if message.nbytes > into.nbytes:
            raise dist.DistBackendError(
                f"recv got {message.size} elements of {message.dtype}, which do not fit its tensor "
                f"of {into.size} elements of {into.dtype}"
            )
        self.library.check_received(message.dtype, into.dtype, site)
        if message.nbytes < into.nbytes and not self.library.is_gloo:
            self.library.objects("needs a send and its recv to be of one size", cure="Send the size first.")
        if isinstance(message, Assumed):
            cast_doubt([tensor], message.doubt)
        if is_hollow(into) or is_hollow(message):
            return
        dense = into if into.flags.c_contiguous else into.copy()
        dense.reshape(-1).view(np.uint8)[: message.nbytes] = message.reshape(-1).view(np.uint8)
        if dense is not into:
            into[...] = dense

    def monitored_barrier(
        self, _tensor: Tensor, _devices: list[int], milliseconds: int, name_all: bool
    ) -> None:
        """Rank 0 hears from every rank, and then tells each whether all came in time."""
        comm, self._monitored = self.comm, self._monitored + 1
        tag = 2**32 + self._monitored  # torch's own tags have 32 bits
        if comm.rank:
            comm.send(np.True_, 0, tag, synchronous=False)
            if not comm.receive(0, tag, wait=False).wait(self.seconds(self.timeout)):
                raise dist.DistBackendError(
                    f"Rank {comm.rank} successfully reached monitoredBarrier, but received errors while "
                    "waiting for send/recv from rank 0. Rank 0's error names the rank that was late."
                )
            return
        timeout = self.timeout if milliseconds < 0 else timedelta(milliseconds=milliseconds)
        if not timeout and comm.size > 1:
            raise dist.DistBackendError("Rank 0 timed out in monitoredBarrier after 0 ms")
        late = self._late_ranks(tag, self.seconds(timeout))
        for handle in [
            comm.send(np.bool_(not late), to, tag, wait=False, synchronous=False)
            for to in range(1, comm.size)
        ]:
            handle.abandon() if late else handle.wait()
        if late:
            who = f"Ranks {', '.join(map(str, late))}" if name_all else f"Rank {late[0]}"
            raise dist.DistBackendError(
                f"[Rank 0]: {who} failed to pass monitoredBarrier in {timeout.total_seconds() * 1000:.0f} ms "
                "of emulated time"
            )

    def _late_ranks(self, tag: int, seconds: float | None) -> list[int]:
        comm, late = self.comm, []
        start = 0.0 if seconds is None else comm.now()
        for rank, handle in [(rank, comm.receive(rank, tag, wait=False)) for rank in range(1, comm.size)]:
            try:
                handle.wait(None if seconds is None else max(start + seconds - comm.now(), 0.0))
            except CallTimeoutError:
                handle.abandon()
                late.append(rank)
        return late

    def _work(
        self,
        title: str,
        handles: Sequence[Handle],
        results: Sequence[torch.Tensor],
        store: Callable[..., Any],
        unwaited: dict[EmulatedWork, None],
    ) -> EmulatedWork:
        self.started += 1
        return EmulatedWork(self.comm, title, handles, results, store, self.seconds(self.timeout), unwaited)
