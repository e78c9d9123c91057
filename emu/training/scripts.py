"""`emu predict SCENARIO script.py`: has a few ranks traced with shapes alone, and replays their tapes."""

from __future__ import annotations

import pickle
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from emu.common.units import show_size
from emu.errors import CapacityError, EmuError, RankFailedError, ScenarioError
from emu.gpu.prices import gpu_of, room_in
from emu.gpu.replay import replay
from emu.gpu.tapes import Tape, TraceOrder
from emu.ledger.failures import never_joined
from emu.machine.model import Machine
from emu.results import Job
from emu.runtime.parent.driver import new_job
from emu.runtime.protocol import Script
from emu.scenario.model import Point
from emu.timing.conditions import Conditions

MAX_TRACED = 64
_TRACER = "emu.integrations.pytorch.tracing.tracer"
_PER_NODE = (
    "ranks_per_node",
    "flops",
    "memory",
    "bandwidth",
    "latency",
    "core_bandwidth",
    "memory_bandwidth",
)


def order_for(script: Script, point: Point, conditions: Conditions) -> TraceOrder:
    """All bad input is found here."""
    machine, run = conditions.machine, point.run
    ranks = machine.layout.ranks
    if script.host:
        raise ScenarioError(f"only PyTorch scripts can be predicted. `emu exec` runs {script.name}.")
    if not gpu_of(machine, 0):
        raise ScenarioError(
            'predicting a script needs GPUs: set cluster.preset, as "dgx_h100", or add a level named gpu. '
            "`emu exec` runs a script on any cluster."
        )
    if not find_spec("torch"):
        raise ScenarioError('predicting a script needs PyTorch: pip install "smp-emu[torch]"')
    reason = _why_all_differ(point, conditions)
    if reason and ranks > MAX_TRACED:
        raise CapacityError(
            f"every rank must be traced, since {reason}, and {ranks:,} are past the limit of {MAX_TRACED}"
        )
    gpus = [gpu for rank in range(ranks if reason else 1) if (gpu := gpu_of(machine, rank))]
    settings = (run.steps, bool(reason), run.strict, run.eager_limit, run.timeout)
    return TraceOrder(
        script.name, script.arguments, script.is_module, tuple(machine.layout.first), gpus, *settings
    )


def _why_all_differ(point: Point, conditions: Conditions) -> str:
    machine = conditions.machine
    if point.run.symmetry == "off":
        return 'run.symmetry is "off"'
    if not conditions.steady:
        return "faults, jitter or changing rates tell them apart"
    if any(len(set(machine.settings.by_node(key) or ())) > 1 for key in _PER_NODE):
        return "the nodes differ"
    if any(gpu_of(machine, rank) != gpu_of(machine, 0) for rank in range(machine.layout.sizes[0])):
        return "the GPUs differ"
    return ""


class Tracer:
    """Keeps its latest tapes: a sweep over the network or the algorithms needs no new ones."""

    def __init__(self) -> None:
        self._latest: tuple[TraceOrder, dict[int, Tape]] | None = None

    def predict(
        self, order: TraceOrder, point: Point, conditions: Conditions, keep: bool, echo: str | None
    ) -> Job:
        job = new_job(conditions, point.run)
        job.label, job.clock = Path(order.script).name, "virtual"
        job.algorithm = point.tables["allreduce"].algorithm.name
        try:
            if not self._latest or self._latest[0] != order:
                self._latest = order, trace(order)
                _show(self._latest[1], echo)
            _report(job, self._latest[1], conditions.machine)
            replay(job, self._latest[1], conditions, point.tables, point.run, keep)
            _judge(job, order, conditions.machine)
        except EmuError as error:
            job.exception, job.error, job.status = error, error.as_dict(), "failed"
        job.faults = conditions.report()
        return job


def trace(order: TraceOrder) -> dict[int, Tape]:
    """By rank. The tracer stops its ranks, and ends, as soon as its standard input closes."""
    with TemporaryDirectory(prefix="emu-") as folder:
        command = [sys.executable, "-m", _TRACER, folder]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        ) as tracer:
            assert tracer.stdin and tracer.stdout
            with suppress(BrokenPipeError):
                pickle.dump((order, list(map(str, sys.path))), tracer.stdin)
                tracer.stdin.flush()
            answer = tracer.stdout.read()
    if not answer:
        raise EmuError(f"the script's tracer ended with status {tracer.returncode}")
    tapes = pickle.loads(answer)  # from our own process
    if isinstance(tapes, EmuError):
        raise tapes
    return dict(sorted(tapes.items()))


def _show(tapes: dict[int, Tape], echo: str | None) -> None:
    for rank, tape in tapes.items() if echo else ():
        for text, stream in ((tape.stdout, getattr(sys, str(echo))), (tape.stderr, sys.stderr)):
            with suppress(BrokenPipeError):
                stream.writelines(f"[rank {rank}] {line}\n" for line in text.splitlines())


def _report(job: Job, tapes: dict[int, Tape], machine: Machine) -> None:
    ranks = len(job.ranks)
    listed = ", ".join(map(str, tapes))
    job.symmetry = (
        "every rank was traced" if len(tapes) == ranks else f"traced, for all {ranks:,} ranks: {listed}"
    )
    job.warnings += dict.fromkeys(text for tape in tapes.values() for text in tape.warnings)
    for rank, tape in tapes.items():
        report = job.ranks[rank]
        report.stdout, report.stderr, report.traceback = tape.stdout, tape.stderr, tape.traceback
        report.exit_code, report.ended_by = 1 if tape.failure else 0, "self"
    for rank, tape in tapes.items():
        if tape.failure:
            raise RankFailedError(f"rank {rank} (node {machine.layout.node_of[rank]}) {tape.failure}", rank)
    if ranks > 1 and not any(tape.joined for tape in tapes.values()):
        raise never_joined(ranks)


def _judge(job: Job, order: TraceOrder, machine: Machine) -> None:
    if not job.peak_memory_bytes:
        job.time_s = job.predicted_s = job.step_time_s = None
        raise ScenarioError(
            "the script put no tensor on a GPU, and a prediction prices only a GPU's work. "
            "`emu exec` times a script that keeps to the CPU."
        )
    if len(job.step_times_s) < min(order.steps, 2):
        job.warnings.append(
            "the only step's time includes the script's set-up"
            if job.step_times_s
            else "no optimizer of torch.optim made a step, so the time is that of the whole script"
        )
    rank = max(range(len(job.ranks)), key=lambda rank: _excess(job, rank, machine))
    if _excess(job, rank, machine) > 0 and machine.memory is not None:
        needed, limit = job.ranks[rank].peak_memory_bytes or 0, int(machine.memory[job.ranks[rank].node])
        raise RankFailedError(
            f"rank {rank} would run out of memory: its tensors take {show_size(needed)} at once, and its GPU "
            f"has {show_size(limit)} (cluster.memory), of which tensors can have "
            f"{show_size(room_in(limit))}. The times are those of a GPU that has enough.",
            rank,
        )


def _excess(job: Job, rank: int, machine: Machine) -> float:
    report = job.ranks[rank]
    if machine.memory is None:
        return 0
    return (report.peak_memory_bytes or 0) - room_in(int(machine.memory[report.node]))
