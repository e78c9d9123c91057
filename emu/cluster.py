"""`emu.Cluster`: an emulated cluster that stays up across calls."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from emu.common.names import nearest, plain, plain_keys
from emu.errors import EmuError, MismatchError, ScenarioError
from emu.integrations import HOOKS
from emu.integrations.programs import program_named
from emu.machine.build import build
from emu.numerics.data import converted
from emu.numerics.formats import format_name, name_of
from emu.planning.predict import new_result
from emu.results import Job, Result
from emu.runtime.parent.capacity import check_tensors
from emu.runtime.parent.launch import Launch
from emu.runtime.parent.measure import Measurement
from emu.runtime.parent.session import Session
from emu.scenario.model import Scenario, Source
from emu.scenario.sections import section
from emu.schedule.collectives import COLLECTIVES, Goal, usual_spelling
from emu.timing.conditions import Conditions

_FLAT_TABLES = ("cluster", "allreduce", "run")  # whose keys are arguments of their own


def _method(name: str) -> Callable[..., Result]:
    def call(self: Cluster, tensors: Sequence[Any] | None = None, *, key: str = "", **options: Any) -> Result:
        with self._in_use():
            return self._collective(name, tensors, key, plain_keys(options))

    call.__name__, call.__qualname__ = name, f"Cluster.{name}"
    call.__doc__ = f"""{COLLECTIVES[name].summary} Pass each rank's input, or none for generated data.

        `options` are keys of `[{name}]`. Error feedback keeps its remainders for each shape and `key`.
        """
    return call


class Cluster:
    """Takes the keys of `[cluster]` and `[run]`, and `faults`. Keys of `[allreduce]` set that call's
    defaults, and a table such as `all_gather={...}` another collective's.

    Use it in a `with` block, which owns every process. After a failure the next call starts new ranks.
    Threads that share it take turns.
    """

    def __init__(
        self, nodes: int | None = None, *, faults: Sequence[Mapping[str, Any]] = (), **settings: Any
    ) -> None:
        tables: dict[str, Any] = {name: {} for name in _FLAT_TABLES}
        for key, value in {"nodes": nodes, **settings}.items():
            homes = [name for name in _FLAT_TABLES if plain(key) in section(name).model_fields]
            if homes:
                tables[homes[0]][key] = value
            elif (name := usual_spelling(key)) in COLLECTIVES:
                tables[name] = tables.get(name, {}) | _table(key, value)
            else:
                keys = [field for name in _FLAT_TABLES for field in section(name).model_fields]
                raise ScenarioError(f"Cluster has no argument {key}. {nearest(key, [*keys, *COLLECTIVES])}")
        self._open(Scenario.load(tables | {"faults": faults}, None, "exec"))

    @classmethod
    def from_scenario(cls, scenario: Source, overrides: Mapping[str, Any] | None = None) -> Self:
        """The cluster of a scenario that has one point."""
        cluster = cls.__new__(cls)
        cluster._open(Scenario.load(scenario, overrides, "exec"))
        return cluster

    def _open(self, scenario: Scenario) -> None:
        if len(scenario.points) > 1:
            raise ScenarioError(
                f"{scenario.name}: a Cluster is one point, and this sweeps {len(scenario.points)}"
            )
        self._point = point = scenario.points[0]
        self._conditions = Conditions(build(point.cluster), point.faults, point.run.seed)
        self._session, self._owner, self._lock = Session(), os.getpid(), threading.RLock()
        self._finalizer = weakref.finalize(self, _stop, self._session, self._owner)
        self.nodes = self._conditions.machine.layout.nodes
        self.ranks = self._conditions.machine.layout.ranks
        self.last_job: Job | None = None  # the account of the latest `run` or `exec`, even a failed one

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if os.getpid() == self._owner:
            with self._lock:
                self._finalizer()

    allreduce = _method("allreduce")
    all_gather = _method("all_gather")
    reduce_scatter = _method("reduce_scatter")
    all_to_all = _method("all_to_all")
    broadcast = _method("broadcast")
    reduce = _method("reduce")
    gather = _method("gather")
    scatter = _method("scatter")
    barrier = _method("barrier")

    def run(self, function: Callable[..., Any], *args: Any, **options: Any) -> list[Any]:
        """Call `function(comm, *args)` in every rank, and return the values.

        `options` are keys of `[allreduce]`, or tables such as `all_gather={...}`.
        """
        with self._in_use():
            self.last_job = job = self._launch(options).function(function, args)
        job.check()
        return [rank.value for rank in job.ranks]

    def exec(
        self,
        script: str | os.PathLike[str],
        args: Sequence[Any] = (),
        *,
        check: bool = True,
        module: bool = False,
        **options: Any,
    ) -> Job:
        """Run a script, an MPI executable or a `module` once per rank. With `check`, a failure raises."""
        if isinstance(args, str):
            raise ScenarioError(f"a script's arguments are a list, as {args.split()}")
        with self._in_use():
            work = program_named(os.fspath(script), args, module)
            self.last_job = job = self._launch(options).script(work)
        if check:
            job.check()
        return job

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        if os.getpid() != self._owner:
            raise EmuError("this Cluster belongs to another process: a fork must make a Cluster of its own")
        with self._lock:
            if not self._finalizer.alive:
                raise EmuError("this Cluster is closed")
            self._conditions.spend()
            yield

    def _launch(self, options: Mapping[str, Any]) -> Launch:
        tables = self._point.tables
        named = {
            key: _table(key, value) for key, value in options.items() if usual_spelling(key) in COLLECTIVES
        }
        flat = {key: value for key, value in options.items() if key not in named}
        for name, table in (("allreduce", flat), *named.items()):
            for unused in {"size", "count", "counts", "skew", "dtype", "data", "root"} & set(
                map(plain, table)
            ):
                raise ScenarioError(f"{unused}: in users' code, each call takes that from its arguments")
            tables = tables.changed(usual_spelling(name), table)
        return Launch(self._session, self._conditions, self._point.run, tables, hooks=HOOKS)

    def _collective(
        self, name: str, tensors: Sequence[Any] | None, key: str, options: dict[str, Any]
    ) -> Result:
        run, machine, arrays = self._point.run, self._conditions.machine, None
        settings = self._point.tables.changed(name, options)[name]
        if tensors is not None:
            arrays = self._arrays(name, tensors, settings)
            lengths = _lengths(name, arrays, options)
            given = {"dtype": name_of(arrays[0].dtype), "data": None, **lengths}
            settings, key = self._point.tables.changed(name, options | given)[name], f"{key}{arrays[0].shape}"
        spec = settings.spec(range(self.ranks), run.seed)
        if arrays:
            _check_sizes(spec.goal, arrays)
        check_tensors(machine.layout, spec.goal.elements, spec.precision)
        result = new_result(machine, spec, run.seed, run.clock)
        inputs: Any = getattr(settings, "source", "uniform") if arrays is None else arrays
        Measurement(self._session, spec, inputs, self._conditions, run, key).fill(result)
        result.outputs = _shaped(
            spec.goal, result.outputs or [], arrays[spec.goal.root].shape if arrays else None
        )
        result.faults = self._conditions.report()
        result.status = "ok" if result.correct else "wrong"
        return result

    def _arrays(self, name: str, tensors: Sequence[Any], settings: Any) -> list[np.ndarray]:
        arrays = [np.asarray(tensor) for tensor in tensors]
        if name == "barrier":
            raise ScenarioError("a barrier takes no tensors")
        if len(arrays) != self.ranks:
            raise ScenarioError(f"{name} takes one tensor per rank: {self.ranks}, not {len(arrays)}")
        may_differ = COLLECTIVES[name].before == "block" or getattr(settings, "counts", None)
        for rank, array in enumerate(arrays):
            if array.dtype != arrays[0].dtype or (array.shape != arrays[0].shape and not may_differ):
                shown = [f"{a.size:,} elements of {a.dtype} in shape {a.shape}" for a in (arrays[0], array)]
                raise MismatchError(
                    f"the tensors differ: rank 0 has {shown[0]}, rank {rank} has {shown[1]}", rank
                )
        if "dtype" not in settings.model_fields_set:
            return arrays
        return [converted(array, format_name(settings.dtype), rank) for rank, array in enumerate(arrays)]


def _table(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ScenarioError(f'{key} takes a table, such as {key}={{"algorithm": "auto"}}, not {value!r}')
    return dict(value)


def _lengths(name: str, arrays: list[np.ndarray], options: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a table that the tensors settle."""
    if unused := {"size", "count", "skew", "data"} & options.keys():
        raise ScenarioError(f"{min(unused)} is for generated data: leave it out when you pass tensors")
    sizes, collective = [array.size for array in arrays], COLLECTIVES[name]
    even = {"skew": None} if collective.has_blocks else {}
    if options.get("counts") is not None:
        return even
    if collective.before == "block":
        return even | ({"counts": sizes} if len(set(sizes)) > 1 else {"count": sum(sizes)})
    return even | {"count": sizes[0]}


def _check_sizes(goal: Goal, arrays: list[np.ndarray]) -> None:
    for rank, array in enumerate(arrays):
        wanted = len(goal.given(rank))
        if array.size != wanted and (goal.collective.before != "root" or rank == goal.root):
            raise MismatchError(
                f"the counts ask rank {rank} for {wanted:,} elements, and it has {array.size:,}", rank
            )


def _shaped(goal: Goal, outputs: list[Any], shape: tuple[int, ...] | None) -> list[Any]:
    """As `comm` returns them: None for a rank that gets nothing, and flat if the blocks are uneven."""
    collective, uneven = goal.collective, goal.collective.has_blocks and goal.count % goal.ranks
    if shape is None or goal.counts is not None or uneven:
        shape = (-1,)
    elif collective.before == "block":
        shape = (goal.ranks, *shape)
    elif collective.after == "block":
        shape = (shape[0] // goal.ranks, *shape[1:]) if shape and not shape[0] % goal.ranks else (-1,)
    gets = [
        collective.name != "barrier" and (collective.after != "root" or rank == goal.root)
        for rank in range(goal.ranks)
    ]
    return [output.reshape(shape) if has else None for output, has in zip(outputs, gets, strict=True)]


def _stop(session: Session, owner: int) -> None:
    if os.getpid() == owner:  # a fork of the owner must not end its ranks
        session.stop()
