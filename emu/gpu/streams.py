"""One GPU in emulated time. Each stream does its tasks in order, and different streams overlap.

Kernels that run at once share the GPU evenly. Calls and copies to the host run beside them.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from collections.abc import Callable

    from emu.ledger.calls import Entry

_NEGLIGIBLE = 1e-12  # seconds of work that only rounding has left


@dataclass(eq=False, slots=True)
class Run:
    """Kernels that follow each other, or a copy."""

    work: float  # the seconds that are left, with the whole GPU
    least_end: float  # the host's launches allow no earlier
    least_seconds: float
    began: float = 0.0


class Reach(NamedTuple):
    number: int
    timed: bool


class Await(NamedTuple):
    stream: int
    number: int


class StepEnd(NamedTuple):
    pass


class World(Protocol):
    """What a GPU needs of the job around it."""

    @property
    def now(self) -> float: ...

    def at(self, time: float, rank: int, action: Callable[[], None]) -> None: ...

    def slowed(self, rank: int, seconds: float) -> float: ...

    def ran(self, rank: int, began: float) -> None: ...

    def enter(self, entry: Entry) -> None: ...

    def advanced(self, rank: int) -> None: ...


class Streams:
    def __init__(self, world: World, rank: int) -> None:
        self._world, self._rank = world, rank
        self._tasks: dict[int, deque[tuple[float, Run | Reach | Await | StepEnd | Entry]]] = {}
        self._begun: set[int] = set()  # streams whose first task is under way, or waits for its launch
        self._sharing: dict[int, Run] = {}  # by stream
        self._shared_at, self._turn = 0.0, 0
        self._in_call: dict[int, Entry] = {}  # by stream
        self.reached: Counter[int] = Counter()  # by stream: its latest mark
        self.times: dict[int, dict[int, float]] = defaultdict(dict)  # of timed marks, by stream and number
        self.step_ends: list[float] = []
        self.running = self.queued = 0  # runs under way; runs that have not ended
        self.idle_since = 0.0

    def add(self, stream: int, launched: float, task: Run | Reach | Await | StepEnd | Entry) -> None:
        self._tasks.setdefault(stream, deque()).append((launched, task))
        if type(task) is Run:
            if not self.queued:
                self.idle_since = max(self.idle_since, launched)
            self.queued += 1

    def take_ended_calls(self) -> list[Entry]:
        ended = {stream: entry for stream, entry in self._in_call.items() if entry.ended is not None}
        for stream in ended:
            del self._in_call[stream]
            self._finish(stream)
        return list(ended.values())

    def advance(self) -> None:
        """Start whatever may start now."""
        while sum(self._advance(stream) for stream in list(self._tasks)):
            pass
        self._world.advanced(self._rank)

    def _advance(self, stream: int) -> bool:
        """Whether the stream has reached a mark, which others may be waiting for."""
        world, marked = self._world, False
        while stream in self._tasks and stream not in self._begun:
            launched, task = self._tasks[stream][0]
            if launched > world.now:
                self._begun.add(stream)
                world.at(launched, self._rank, partial(self._launched, stream))
            elif isinstance(task, Await):
                if self.reached[task.stream] < task.number:
                    break
                self._finish(stream)
            elif isinstance(task, Reach):
                self.reached[stream], marked = task.number, True
                if task.timed:
                    self.times[stream][task.number] = world.now
                self._finish(stream)
            elif isinstance(task, StepEnd):
                self.step_ends.append(world.now)
                self._finish(stream)
            elif isinstance(task, Run):
                self._begun.add(stream)
                self._start(stream, task)
            else:
                self._begun.add(stream)
                self._in_call[stream] = task
                world.at(world.now, self._rank, partial(world.enter, task))
        return marked

    def _launched(self, stream: int) -> None:
        self._begun.remove(stream)
        self.advance()

    def _finish(self, stream: int) -> None:
        self._begun.discard(stream)
        self._tasks[stream].popleft()
        if not self._tasks[stream]:
            del self._tasks[stream]

    def _start(self, stream: int, run: Run) -> None:
        run.began, run.work = self._world.now, self._world.slowed(self._rank, run.work)
        self.running += 1
        self._share()
        self._sharing[stream] = run
        self._set_alarm()

    def _share(self) -> None:
        """Credit the runs with their work since the last change."""
        now = self._world.now
        for run in self._sharing.values():
            run.work -= (now - self._shared_at) / len(self._sharing)
        self._shared_at = now

    def _set_alarm(self) -> None:
        self._turn += 1
        if self._sharing:
            stream, first = min(self._sharing.items(), key=lambda item: item[1].work)
            time = self._world.now + max(first.work, 0.0) * len(self._sharing)
            self._world.at(time, self._rank, partial(self._worked, stream, self._turn))

    def _worked(self, stream: int, turn: int) -> None:
        if turn != self._turn:  # the shares have changed since
            return
        self._share()
        run = self._sharing.pop(stream)
        self._set_alarm()
        end = max(run.least_end, run.began + run.least_seconds)
        if end > self._world.now + _NEGLIGIBLE:
            self._world.at(end, self._rank, partial(self._end, stream, run))
        else:
            self._end(stream, run)

    def _end(self, stream: int, run: Run) -> None:
        self.running, self.queued, self.idle_since = self.running - 1, self.queued - 1, self._world.now
        self._world.ran(self._rank, run.began)
        self._finish(stream)
        self.advance()
