"""A process that imports torch once, forks each rank that must be traced, and passes on their small messages.

It starts with rank 0. A rank that a traced one exchanges messages with may be of another kind, as the
stages of a pipeline are, so that is traced too. If all this was quick, more ranks follow, as a check.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
from collections.abc import Hashable
from contextlib import suppress
from math import isclose
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any

from emu.common.host import available_memory
from emu.errors import CapacityError, EmuError
from emu.gpu import launches
from emu.gpu.tapes import Tape, TraceOrder
from emu.ledger.records import Queued
from emu.runtime.parent.logs import KEPT_BYTES
from emu.training.scripts import MAX_TRACED

_SPARE_OPERATORS, _FEW_RANKS = 15_000, 8  # for the ranks that are traced only as a check
_BYTES_A_RANK = 60 * 2**20  # at least, beside what it shares with this process
_ALIKE = 0.1  # the share by which the work of like ranks may differ, as when one keeps the log
_MOST_EVENTS = 5_000_000


class Ranks:
    def __init__(self, order: TraceOrder, folder: Path, output: int) -> None:
        self._order, self._folder, self._output = order, folder, output
        self.tapes: dict[int, Tape] = {}
        self._running: dict[Connection, tuple[int, int]] = {}  # each with its rank and its process
        self._posted: dict[Hashable, Any] = {}
        self._asking: dict[Connection, Hashable] = {}

    def trace(self) -> None:
        ranks = self._order.first_ranks[-1]
        self._run(*range(ranks if self._order.everyone else 1))
        if any(tape.failure for tape in self.tapes.values()):
            return
        operators = sum(tape.operators for tape in self.tapes.values())
        if ranks <= _FEW_RANKS and operators * (ranks / len(self.tapes) - 1) <= _SPARE_OPERATORS:
            self._run(*range(ranks))
        elif operators <= _SPARE_OPERATORS and len(self.tapes) <= _FEW_RANKS:
            known = list(map(_work, self.tapes.values()))
            self._run(ranks - 1)
            last = self.tapes[ranks - 1]
            if len(self.tapes) < ranks and not any(
                isclose(_work(last), work, rel_tol=_ALIKE) for work in known
            ):
                last.warnings.append(
                    f"rank {ranks - 1} does other work than rank 0, so the ranks that were not traced may "
                    'differ too. run.symmetry = "off" traces them all.'
                )

    def stop(self) -> None:
        for pipe, (_, process) in list(self._running.items()):
            os.kill(process, signal.SIGKILL)
            self._reap(pipe)

    def _run(self, *ranks: int) -> None:
        for rank in ranks:
            self._start(rank)
        while self._running:
            if len(self._asking) == len(self._running):  # the ledger will say who waits for whom
                return self.stop()
            ready: list[Any] = wait([sys.stdin, *self._running], self._order.timeout)  # type: ignore[list-item]
            if sys.stdin in ready:
                raise SystemExit(1)
            if not ready:
                rank = next(rank for pipe, (rank, _) in self._running.items() if pipe not in self._asking)
                self.tapes[rank].failure = f"made no progress for {self._order.timeout:g} s (run.timeout)."
                return self.stop()
            for pipe in ready:  # after a failure the others go on, so that every run blames the same rank
                self._hear(pipe)
        return None

    def _start(self, rank: int) -> None:
        from emu.integrations.pytorch.tracing.rank import run_rank

        if rank in self.tapes:
            return
        if len(self.tapes) == MAX_TRACED or available_memory() < _BYTES_A_RANK * (len(self._running) + 2):
            raise CapacityError(
                f"over {len(self.tapes)} ranks exchange messages, and each of them must be traced. "
                f"The limit is {MAX_TRACED}, if this host has the memory."
            )
        ours, theirs = Pipe()
        if not (process := os.fork()):
            try:
                for pipe in (ours, *self._running):
                    pipe.close()
                os.close(self._output)
                run_rank(self._order, rank, theirs, self._folder)
            finally:
                os._exit(0)
        theirs.close()
        self.tapes[rank], self._running[ours] = Tape(), (rank, process)

    def _hear(self, pipe: Connection) -> None:
        tape = self.tapes[self._running[pipe][0]]
        try:
            kind, *said = pipe.recv()
        except (EOFError, ConnectionError):
            if code := self._reap(pipe):
                tape.failure = tape.failure or _ending(code)
            return
        if kind == "tape":
            tape.events += said[0].events
            vars(tape).update(vars(said[0]) | {"events": tape.events})
            if len(tape.events) > _MOST_EVENTS:
                raise CapacityError(
                    "the script goes on and on, and its optimizer has not made run.steps steps"
                )
            return
        key, peer, *value = said
        if peer is not None:
            self._start(peer)
        if kind == "put":
            self._posted[key] = value[0]
        else:
            self._asking[pipe] = key
        for asker in [asker for asker, wanted in self._asking.items() if wanted in self._posted]:
            with suppress(ConnectionError):
                asker.send(self._posted[self._asking.pop(asker)])

    def _reap(self, pipe: Connection) -> int:
        rank, process = self._running.pop(pipe)
        self._asking.pop(pipe, None)
        pipe.close()
        code = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
        for stream in ("stdout", "stderr"):
            with suppress(FileNotFoundError):
                text = (self._folder / f"{rank}.{stream}").read_bytes()[-KEPT_BYTES:]
                setattr(self.tapes[rank], stream, text.decode(errors="replace"))
        return code


def _work(tape: Tape) -> float:
    orders = (order for event in tape.events if isinstance(event, Queued) for order in event.orders)
    return sum(map(launches.seconds_of, orders))


def _ending(code: int) -> str:
    if code == -signal.SIGSEGV:
        return (
            "crashed, most likely in compiled code that read a large tensor, whose values were not computed."
        )
    return f"was killed by {signal.Signals(-code).name}." if code < 0 else f"exited with status {code}."


def main() -> None:
    order, sys.path[:] = pickle.load(sys.stdin.buffer)
    output = os.dup(1)
    os.dup2(2, 1)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # a pool of threads does not survive a fork
    gc.disable()
    import torch._dynamo  # noqa: F401  # every optimizer imports it

    import emu.integrations.pytorch.tracing.rank  # noqa: F401

    gc.freeze()
    gc.enable()
    ranks, answer = Ranks(order, Path(sys.argv[1]), output), None
    try:
        ranks.trace()
    except EmuError as error:
        answer = error
    finally:
        ranks.stop()
    with open(output, "wb") as file:  # noqa: PTH123
        pickle.dump(answer or ranks.tapes, file)
    os._exit(0)  # torch's own ending takes a second


if __name__ == "__main__":
    main()
