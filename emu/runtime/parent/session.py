"""Owns the ranks of a cluster across calls, and what has been loaded into them."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from emu.checker.proof import prove
from emu.errors import CheckError, ScenarioError
from emu.mistakes.hashing import hash_seeds
from emu.planning.plan import Plan
from emu.planning.planner import Planner
from emu.runtime.parent.processes import RankProcesses
from emu.runtime.parent.program import Program
from emu.runtime.parent.spawn import Spawned, spawn
from emu.runtime.parent.stdin import StandardInput
from emu.runtime.protocol import Load, Preload
from emu.schedule.layout import Layout

if TYPE_CHECKING:
    from emu.numerics.replay import Residuals

Start = Callable[..., Spawned]  # takes `seeds`
_CACHED_PROGRAMS, _CACHED_OPERATIONS = 128, 500_000


@dataclass(eq=False)
class LoadedProgram:
    """A program that the ranks hold."""

    program: Program
    number: int
    users: int = 0
    switches: list[int] = field(default_factory=list)  # the processes that hold it besides
    generations: Counter[str] = field(default_factory=Counter)  # calls of each tensor with error feedback
    residuals: dict[str, Residuals] = field(default_factory=dict)  # the replay's copy of their remainders


class Session:
    """Ranks start when first needed, and again after a failure or for another layout."""

    def __init__(self) -> None:
        self.planner, self.stdin = Planner(), StandardInput()
        self._processes: RankProcesses | None = None
        self._hash_seeds = hash_seeds()
        self._loaded: OrderedDict[Plan, LoadedProgram] = OrderedDict()
        self._operations = 0  # of the loaded programs

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def hash_by(self, seed: int, strict: bool) -> None:
        """For users' code. Ranks that hash otherwise are stopped."""
        if (wanted := hash_seeds(seed, strict)) != self._hash_seeds:
            self.stop()
            self._hash_seeds = wanted

    def launch(self, layout: Layout, preload: Preload | None = None, start: Start = spawn) -> RankProcesses:
        """The ranks for this layout, which may still be starting."""
        if self._processes and self._processes.layout != layout:
            self.stop()
        if self._processes is None:
            self._processes = RankProcesses(start(seeds=self._hash_seeds), layout)
            self._processes.launch(preload or [])
        return self._processes

    @contextmanager
    def ranks(
        self, layout: Layout, preload: Preload | None = None, start: Start = spawn
    ) -> Iterator[RankProcesses]:
        """The ranks, for one piece of work. If it fails they are in no known state, and are stopped."""
        try:
            yield self.launch(layout, preload, start)
        except BaseException as error:
            refused = isinstance(error, ScenarioError | CheckError)
            if not refused or any(loaded.users for loaded in self._loaded.values()) or not self._settled():
                self.stop()
            raise

    def _settled(self) -> bool:
        return self._processes is not None and len(self._processes.pids) == self._processes.layout.ranks

    def load(self, plan: Plan) -> LoadedProgram:
        """The program for a plan: sent to the ranks only the first time."""
        assert self._processes
        processes = self._processes
        if plan in self._loaded:
            self._loaded.move_to_end(plan)
            return self._loaded[plan]
        proved = plan if plan.proof else replace(plan, proof=prove(plan.schedule, plan.precision.wire_across))
        loaded = LoadedProgram(Program(proved, processes.switch), next(processes.numbers))
        processes.connect(map(tuple, plan.costs.pairs.tolist()))
        processes.await_ready()
        self._evict(len(plan.schedule))
        for member, rank in enumerate(plan.spec.members):
            part = loaded.program.part(member)
            loaded.switches += part.switches
            for process in (rank, *part.switches):
                processes.send(process, Load(loaded.number, part))
        self._loaded[plan] = loaded
        self._operations += len(plan.schedule)
        return loaded

    def _evict(self, incoming: int) -> None:
        excess, spare = self._operations + incoming - _CACHED_OPERATIONS, list[Plan]()
        for plan, loaded in self._loaded.items():
            if len(self._loaded) - len(spare) < _CACHED_PROGRAMS and excess <= 0:
                break
            if not loaded.users and not loaded.generations:  # remainders of error feedback must last
                excess -= len(plan.schedule)
                spare.append(plan)
        for plan in spare:
            self.unload(plan)

    def unload(self, plan: Plan) -> None:
        assert self._processes
        loaded = self._loaded.pop(plan)
        self._operations -= len(plan.schedule)
        for process in (*plan.spec.members, *loaded.switches):
            self._processes.send(process, Load(loaded.number, None))

    def stop(self) -> None:
        processes, self._processes = self._processes, None
        self._loaded.clear()
        self._operations = 0
        if processes:
            processes.close()
