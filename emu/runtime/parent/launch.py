"""Starts a function or a script in every rank, again if need be, and returns its account."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import cloudpickle

from emu.common.shipping import pack_call
from emu.errors import CheckError, EmuError, RankFailedError, ScenarioError
from emu.gpu.prices import gpu_of
from emu.ledger.calls import Calls
from emu.results import Job
from emu.runtime.parent.dilation import judge_pace
from emu.runtime.parent.dispatch import Dispatch
from emu.runtime.parent.driver import Driver, new_job, plain_order
from emu.runtime.parent.logs import Logs
from emu.runtime.parent.measure import dilation_of_calls
from emu.runtime.parent.processes import RankProcesses
from emu.runtime.parent.session import Session
from emu.runtime.parent.spawn import spawn
from emu.runtime.protocol import JobOrder, Preload, Script
from emu.scenario.collectives import CallTables
from emu.scenario.run import RunSettings
from emu.timing.conditions import Conditions

# Keeping up with tiny calls on a fast cluster would stretch seconds of compute into minutes.
_MOST_FOR_SMALL_CALLS = 25


@dataclass(frozen=True)
class Launch:
    """A failure is not raised: it is in the job. With `keep`, the job holds on to its timelines."""

    session: Session
    conditions: Conditions
    run: RunSettings
    tables: CallTables
    keep: bool = False
    hooks: Sequence[str] = ()  # modules that adapt libraries to `comm`

    def function(
        self, function: Callable[..., Any], arguments: Sequence[Any] = (), preload: Preload | None = None
    ) -> Job:
        """Run `function(comm, *arguments)`."""
        if not callable(function):
            raise ScenarioError(f"run takes a function of `comm`, not {function!r}")
        pickled = pack_call(function, tuple(arguments))
        return self._job(
            getattr(function, "__name__", "function"), pickled, preload or self._preload(pickled)
        )

    def script(self, script: Script, echo: str | None = None) -> Job:
        """In new processes, which end with it."""
        check_script(script)
        path = Path(script.name)
        if script.host:
            preload = [[script.host.runner[0], "preload", *script.host.runner[1:]]]
        else:
            preload = self._preload(
                f"import {script.name}".encode() if script.is_module else path.read_bytes()
            )
        self.session.stop()
        try:
            return self._job(path.name, script, preload, echo)
        finally:
            self.session.stop()

    def _preload(self, code: bytes) -> Preload:
        measured = self.run.compute == "measured"
        return [call for hook in self.hooks for call in import_module(hook).preload_for(code, measured)]

    def _job(self, label: str, work: Script | bytes, preload: Preload, echo: str | None = None) -> Job:
        job, began, settings = (
            new_job(self.conditions, self.run),
            self.conditions.now,
            self.tables["allreduce"],
        )
        job.label, job.algorithm, job.correct = label, settings.algorithm.name, self.run.verify or None
        job.wire = None if settings.wire is None else settings.precision().wire.name
        cores = self.conditions.machine.settings.cores_per_rank
        start = partial(spawn, work if isinstance(work, Script) else None, cores)
        if cores > 1 and not (isinstance(work, Script) and work.host):
            job.warnings.append(
                "cores_per_rank does not speed up numpy's linear algebra, which keeps one thread"
            )
        self.session.hash_by(self.run.seed, self.run.strict)
        while True:
            lost = self.conditions.now - began
            try:
                with self.session.ranks(self.conditions.machine.layout, preload, start) as processes:
                    self._attempt(processes, job, work, echo)
                break
            except EmuError as error:
                self.session.stop()
                if not isinstance(error, RankFailedError) or job.restarts == self.run.max_restarts:
                    job.exception, job.error, job.status = error, error.as_dict(), "failed"
                    break
                job.restarts += 1
                job.warnings.append(f"restart {job.restarts} of all ranks, after this: {error}")
                self.conditions.spend()
        if job.time_s is not None and job.restarts:
            job.time_s += lost
            job.predicted_s = None if job.predicted_s is None else job.predicted_s + lost
        if job.correct is False and not job.error:
            job.exception, job.status = (
                CheckError(next(text for text in job.warnings if "is wrong" in text)),
                "wrong",
            )
        job.faults = self.conditions.report()
        return job

    def _attempt(self, processes: RankProcesses, job: Job, work: Script | bytes, echo: str | None) -> None:
        run, conditions = self.run, self.conditions
        processes.await_ready()
        job.dilation = job.dilation or (self._dilation() if job.clock == "wall" else None)
        logs = Logs(processes.folder, processes.layout.ranks, echo) if isinstance(work, Script) else None
        self.session.planner.reread_users_algorithms()
        calls = Calls(self.session.planner, self.tables, conditions, proved=True)
        driver = Driver(
            job,
            calls,
            Dispatch(self.session, processes, job, run.seed, run.verify),
            conditions,
            run,
            self.keep,
        )
        if logs:
            driver.tick = logs.show
        common = self._order(plain_order(processes, conditions, work))
        speeds = conditions.machine.cpu_speed.tolist()
        orders = [
            common._replace(
                cpu_cost=1 / speeds[report.node] if run.compute == "measured" else 0.0,
                gpu=gpu_of(conditions.machine, report.rank),
                paced=bool(job.dilation),
                logs=list(map(str, logs.paths[report.rank])) if logs else [],
                environment=environment(
                    report.rank, report.node, processes.layout.first, job.restarts, run.max_restarts
                ),
            )
            for report in job.ranks
        ]
        again = isinstance(work, Script) and (work.runs_again or run.max_restarts > 0)
        try:
            with self.session.stdin.for_one_run(processes.folder, again) as stdin:
                driver.drive([orders[0]._replace(stdin=stdin), *orders[1:]])
        finally:
            if logs:
                with suppress(OSError):
                    logs.collect(job.ranks)
            for rank, end in driver.ends.items():
                job.ranks[rank].value = end.value and cloudpickle.loads(end.value)  # from our own ranks
        if job.dilation and job.time_s is not None:
            judge_pace(job, driver.late, run.dilation == "auto")

    def _order(self, plain: JobOrder) -> JobOrder:
        tables = {
            name: self.tables[name]
            for name in ("allreduce", "reduce", "reduce_scatter", *self.tables.written)
        }
        wires = {
            name: table.precision().wire for name, table in tables.items() if getattr(table, "wire", None)
        }
        is_compiled = isinstance(plain.work, Script) and plain.work.host
        return plain._replace(
            cores=1 if is_compiled else self.conditions.machine.settings.cores_per_rank,
            ops={name: table.op for name, table in tables.items() if hasattr(table, "op")},
            wires=list(wires),
            feedback=any(wire.error_feedback for wire in wires.values()),
            direct=not (self.run.verify or self.run.program_clock == "wall" or self.conditions.faults),
            eager_limit=self.run.eager_limit,
            strict=self.run.strict,
            library=self.conditions.machine.settings.installed.library,
            transport=self.conditions.machine.settings.installed.transport,
            hooks=self.hooks,
            folder=str(Path.cwd()),
            path=list(map(str, sys.path)),
        )

    def _dilation(self) -> float:
        """Users' code never runs twice, so `auto` goes by two small all-reduces beforehand."""
        if self.run.dilation != "auto":
            return self.run.dilation
        machine = self.conditions.machine
        small, large = (dilation_of_calls(self.session, machine, count) for count in (1024, 131072))
        computing = 2 * float(machine.cpu_speed.max()) * machine.layout.ranks / (os.cpu_count() or 1)
        return float(
            round(max(large, min(small, _MOST_FOR_SMALL_CALLS), computing * (self.run.compute == "measured")))
        )


def check_script(script: Script) -> None:
    path = Path(script.name)
    if script.is_module and not all(part.isidentifier() for part in script.name.split(".")):
        raise ScenarioError(f'-m takes the name of a module, such as pytest, not "{script.name}"')
    if not (script.is_module or script.host) and not (path.is_file() and os.access(path, os.R_OK)):
        raise ScenarioError(f"cannot read the script {path}: there is no such readable file")


def environment(
    rank: int, node: int, first: Sequence[int], restarts: int, max_restarts: int
) -> dict[str, str]:
    """What torchrun sets. Nothing listens at the master's address."""
    ranks, nodes = first[-1], len(first) - 1
    values = {
        **{"RANK": rank, "ROLE_RANK": rank, "LOCAL_RANK": rank - first[node], "GROUP_RANK": node},
        **{"WORLD_SIZE": ranks, "ROLE_WORLD_SIZE": ranks, "GROUP_WORLD_SIZE": nodes, "NODE_RANK": node},
        **{"LOCAL_WORLD_SIZE": first[node + 1] - first[node], "ROLE_NAME": "default"},
        **{"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "TORCHELASTIC_RUN_ID": "none"},
        **{"TORCHELASTIC_RESTART_COUNT": restarts, "TORCHELASTIC_MAX_RESTARTS": max_restarts},
    }
    return {name: str(value) for name, value in values.items()}
