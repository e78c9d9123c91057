"""Trains on real ranks, or predicts the time of it, and fills in the row."""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from emu.errors import EmuError
from emu.numerics.kernels import quietly
from emu.results import Job, Training
from emu.results.parts import CurvePoint
from emu.runtime.parent.dilation import dilation_for, until_on_time
from emu.timing.conditions import Conditions
from emu.training import rank
from emu.training.network import evaluate, wide
from emu.training.rehearsal import CLOCK, rehearse
from emu.training.setup import LearningTask, Setup, new_row
from emu.training.trainers import joined

if TYPE_CHECKING:
    from emu.runtime.parent.session import Session

_SNAPSHOT_BYTES = 256 << 20
_PROBE_STEPS = 12


def predict(setup: Setup, conditions: Conditions, keep: bool) -> Training:
    """In a steady cluster steps soon become alike, so only a few are played."""
    row, steps = new_row(setup, "virtual"), setup.steps
    small = len(setup.roles) <= 32 and sum(len(role.actions) for role in setup.roles) <= 1000
    played = 16 if small else 2
    if setup.task:
        played = min(steps, played) if conditions.steady else steps
    elif not conditions.steady:
        played = 2 * setup.point.run.iterations
    folds = len(setup.roles) > 32 and setup.point.run.symmetry == "auto" and not keep
    try:
        seen = rehearse(
            setup.roles, setup.workload.recipe, conditions, played, setup.point.tables, keep, folds
        )
    except EmuError as error:
        row.error, row.faults = error.as_dict(), conditions.report()
        return row
    if setup.task:
        parts = seen.marks[-1] + (steps - played) * seen.per_step
        row.time_s = float(parts[:, CLOCK].max())
    else:
        parts, row.time_s = seen.per_step, seen.step_time
    _split(row, parts[:, 1:].tolist())
    row.predicted_s, row.network_bytes, row.faults = (
        row.time_s,
        seen.network_bytes * steps,
        conditions.report(),
    )
    row.timelines, row.spans = seen.ledger.timelines, seen.ledger.spans
    row.warnings += seen.warnings
    return row


def train(setup: Setup, session: Session, keep: bool) -> Training:
    task, workload = setup.task, setup.workload
    assert task
    epochs, size = workload.settings.epochs, 4 * workload.total("parameters", range(workload.depth))
    stride = math.ceil(epochs * size / _SNAPSHOT_BYTES)
    checkpoints = [epoch * task.steps_per_epoch for epoch in (*range(stride, epochs, stride), epochs)]
    instructions = rank.Instructions(
        task.network,
        task.dataset.train,
        workload.settings.batch_size,
        setup.roles,
        workload.settings.parallelism == "sharded",
        checkpoints,
    )
    job, row = _run(setup, session, instructions, keep), new_row(setup, setup.point.run.program_clock)
    for name in ("error", "faults", "dilation", "host_bound", "host_s", "timelines", "spans"):
        setattr(row, name, getattr(job, name))
    row.warnings += job.warnings
    if job.error:
        return row
    if any(fault["kind"] == "corrupt" and fault["fired_at_s"] is not None for fault in row.faults):
        row.warnings.append(
            "a message was corrupted, and training went on with it: nothing verifies its calls"
        )
    row.time_s, row.predicted_s, row.network_bytes = job.time_s, job.predicted_s, job.network_bytes
    progress: list[rank.RankProgress] = [report.value for report in job.ranks]
    _split(
        row,
        [
            [max((report.compute_s or 0.0) - own.stalled, 0.0), report.communication_s or 0.0, own.stalled]
            for report, own in zip(job.ranks, progress, strict=True)
        ],
    )
    for entry, own in zip(row.per_rank, progress, strict=True):
        entry["memory_bytes"] = own.held
    row.memory_bytes = max(own.held for own in progress)
    _test(row, task, checkpoints, [own for own in progress if own.times])
    return row


def _run(setup: Setup, session: Session, instructions: rank.Instructions, keep: bool) -> Job:
    from emu.runtime.parent.launch import Launch

    point, storage = setup.point, setup.workload.recipe.storage

    def launch(instructions: rank.Instructions, faulty: bool, **changes: object) -> Job:
        conditions = Conditions(setup.workload.machine, point.faults if faulty else (), point.run.seed)
        run = point.run.model_copy(update={"compute": "none", **changes})
        return Launch(session, conditions, run, point.tables, keep).function(
            rank.train, [instructions], [[rank.__name__, "preload", storage]]
        )

    if point.run.program_clock == "virtual" or point.run.dilation != "auto":
        return launch(instructions, True)
    # A few unpaced steps tell how much slower than the cluster this host is. The first also plan the calls.
    for steps in (1, _PROBE_STEPS):
        probe = launch(replace(instructions, checkpoints=[min(steps, setup.steps)]), False, clock="virtual")
        if probe.error:
            return probe
    dilation = dilation_for(probe.host_s or 0.0, probe.time_s)
    return until_on_time(lambda factor: launch(instructions, True, dilation=dilation * factor))


def _split(row: Training, parts: list[list[float]]) -> None:
    """From each rank's seconds of compute, communication and waiting for input."""
    assert row.time_s is not None and row.steps
    row.step_time_s = row.time_s / row.steps
    for entry, (compute, communication, loading) in zip(row.per_rank, parts, strict=True):
        idle = max(row.time_s - compute - communication, 0.0)
        entry |= {
            "compute_s": compute,
            "communication_s": communication,
            "idle_s": idle,
            "loading_s": loading,
        }
    for name in ("compute_s", "communication_s", "idle_s", "loading_s"):
        setattr(row, name, fmean(entry[name] for entry in row.per_rank))


@quietly
def _test(
    row: Training, task: LearningTask, checkpoints: list[int], progress: list[rank.RankProgress]
) -> None:
    layers, test = task.network.build(), task.dataset.test
    losses = np.sum([own.losses for own in progress], axis=0)
    for at, (before, steps) in enumerate(zip([0, *checkpoints], checkpoints, strict=False)):
        for layer in layers:
            pieces = [
                own.snapshots[at][layer.number] for own in progress if layer.number in own.snapshots[at]
            ]
            layer.weights = joined(np.stack(pieces), layer.weights.shape)
        row.loss, row.accuracy = evaluate(layers, test.features, test.labels)
        time = row.time_s if steps == checkpoints[-1] else max(own.times[at] for own in progress)
        epoch, train_loss = steps // task.steps_per_epoch, float(losses[before:steps].mean())
        row.curve.append(
            CurvePoint(
                time_s=time or 0.0, epoch=epoch, loss=row.loss, accuracy=row.accuracy, train_loss=train_loss
            )
        )
    target = row.settings["target_accuracy"]
    row.time_to_target_s = next((point["time_s"] for point in row.curve if point["accuracy"] >= target), None)
    row.weights = [wide(layer.weights) for layer in layers]
    row.weights_sha256 = rank.digest(layer.weights for layer in layers)
    if row.parallelism == "data":
        row.ranks_identical = len({own.digest for own in progress}) == 1
        if not row.ranks_identical:
            row.warnings.append("the ranks ended with different weights; the figures are those of rank 0")
    _judge(row, task, losses)


def _judge(row: Training, task: LearningTask, losses: np.ndarray) -> None:
    """A run that blows up need not end in NaN: its ReLUs may all die, and leave it guessing."""
    assert row.loss is not None and row.accuracy is not None
    shares = np.bincount(task.dataset.test.labels) / len(task.dataset.test.labels)
    guessing = -float(np.sum(shares[shares > 0] * np.log(shares[shares > 0])))
    blown = ~(losses <= 3 * losses[0])
    last = losses[-task.steps_per_epoch :].mean()
    row.diverged = not math.isfinite(row.loss) or bool(blown.any() and not last < 0.9 * guessing)
    if row.diverged:
        step = int(blown.argmax()) if blown.any() else len(losses) - 1
        row.status, row.time_to_target_s = "wrong", None
        row.warnings.append(
            f"training diverged in epoch {step // task.steps_per_epoch + 1}: the loss went from "
            f"{losses[0]:.3g} to {row.loss if not math.isfinite(row.loss) else losses.max():.3g}. "
            "Lower train.learning_rate, or use a more precise wire."
        )
    elif row.accuracy <= shares.max():
        row.warnings.append("the network does no better than always naming the commonest class")
