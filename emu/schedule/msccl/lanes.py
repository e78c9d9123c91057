"""Turns an MSCCL file into an algorithm: each thread block is a lane, and each dependency a signal."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from inspect import Parameter, Signature
from pathlib import Path

import numpy as np

from emu.common.textfiles import read_text
from emu.errors import ScenarioError, ScheduleDeadlockError
from emu.schedule.collectives import Collective, usual_spelling
from emu.schedule.group import Group
from emu.schedule.msccl.buffers import MscclBuffers
from emu.schedule.msccl.reading import MAX_FILE_BYTES, STEP_TYPES, MscclFile, MscclStep, ThreadBlock, parse
from emu.schedule.recording import Writer
from emu.schedule.views import Blocks, View


def load(path: Path, collective: Collective) -> Writer:
    return _algorithm(path, read_text(path, MAX_FILE_BYTES), collective)


@lru_cache(maxsize=4)  # keyed by the text, so that an edited file is read anew
def _algorithm(path: Path, text: str, collective: Collective) -> Writer:
    file = parse(path, text)
    _check_fit(file, collective)

    def write(
        world: Group,
        data: View,
        root: int = 0,
        blocks: Blocks | None = None,
        counts: np.ndarray | None = None,
    ) -> None:
        """An MSCCL algorithm file."""
        if world.size != len(file.ranks):
            raise ScenarioError(
                f"{path} is written for {len(file.ranks)} ranks, but the call has {world.size}"
            )
        given = kept = data.split(1) if blocks is None else blocks
        if counts is not None:
            given, kept = data.split(counts[world.rank]), data.split(counts[:, world.rank])
        longest = int((given.counts if counts is None else counts).max())
        buffers = MscclBuffers(file, collective, world, data, given, kept, longest)
        world.cite(str(path), "the input buffer")
        buffers.load(root)
        lanes = _write_lanes(file, world, buffers)
        world.cite(str(path), "the output buffer")
        world.join(*lanes)
        buffers.unload(root)

    names = ("world", "data", *collective.arguments)  # so that the others do not count as its parameters
    write.__signature__ = Signature([Parameter(n, Parameter.POSITIONAL_OR_KEYWORD) for n in names])  # type: ignore[attr-defined]
    return write


def _check_fit(file: MscclFile, collective: Collective) -> None:
    ranks = len(file.ranks)
    if usual_spelling(file.collective) not in (collective.name, "custom"):
        raise ScenarioError(
            f'{file.path} is written for "{usual_spelling(file.collective)[:40]}", but the call is '
            f'"{collective.name}". Name it in the table of its own collective.'
        )
    if collective.has_blocks and file.chunks % ranks:
        raise ScenarioError(f"{file.path}: its {file.chunks} chunks do not make {ranks} equal blocks")
    holders = {"i": collective.before, "o": collective.after}
    sizes = {name: file.chunks // (ranks if holder == "block" else 1) for name, holder in holders.items()}
    for rank, blocks in enumerate(file.ranks):
        for step in (step for block in blocks.values() for step in block.steps):
            for used in filter(None, (step.source, step.target)):
                if used.stop > sizes.get(used.buffer, used.stop):
                    raise ScenarioError(
                        f"{file.path}: rank {rank}, {step.name}: it uses chunks {used.first}:{used.stop} "
                        f'of buffer "{used.buffer}", which has {sizes[used.buffer]}'
                    )


def _write_lanes(file: MscclFile, world: Group, buffers: MscclBuffers) -> list[Group]:
    blocks = file.ranks[world.rank]
    awaited = {
        (number, position): _announcer(file, world.rank, step)
        for number, block in blocks.items()
        for position, step in enumerate(block.steps)
        if step.after
    }
    waiters, lanes = Counter(awaited.values()), [world.lane() for _ in blocks]
    for lane, (number, block) in zip(lanes, blocks.items(), strict=True):
        # An "rrs" step sends a sum that it stores nowhere.
        passing = [len(buffers[step.source]) for step in block.steps if step.source and step.type == "rrs"]
        spare = lane.scratch(max(passing, default=0))
        for position, step in enumerate(block.steps):
            lane.cite(str(file.path), step.name)
            if step.after:
                lane.wait(lane.rank, tag=_tag(blocks, *awaited[number, position]))
            _write_step(lane, block, step, buffers, spare)
            for _ in range(waiters[number, position]):
                lane.signal(lane.rank, tag=_tag(blocks, number, position))
    return lanes


def _tag(blocks: dict[int, ThreadBlock], number: int, position: int) -> str:
    return f"after {blocks[number].steps[position].name}"


def _announcer(file: MscclFile, rank: int, step: MscclStep) -> tuple[int, int]:
    """The step that releases this one. A thread block only tells how far it is at steps marked `hasdep`."""
    assert step.after
    number, first = step.after
    steps = file.ranks[rank][number].steps if number in file.ranks[rank] else []
    for position in range(first, len(steps)):
        if steps[position].announces:
            return number, position
    raise ScheduleDeadlockError(
        f"deadlock: {file.path.name}: rank {rank}, {step.name} waits for step {first} of thread block "
        f'{number}, which has no step with hasdep="1" from there on',
        rank,
    )


def _write_step(lane: Group, block: ThreadBlock, step: MscclStep, buffers: MscclBuffers, spare: View) -> None:
    does, channel = STEP_TYPES[step.type], f"channel {block.channel}"
    source = buffers[step.source] if step.source else spare
    target = buffers[step.target] if step.target else spare[: len(source)] if does.receives else source
    if does.receives and does.reads:
        if (target.buffer, target.start) != (source.buffer, source.start):
            lane.stage(target, source)  # a GPU reads, adds and writes in one pass
        lane.receive_reduce(target, block.receive_from, channel)
    elif does.receives:
        lane.receive(target, block.receive_from, channel)
    elif does.writes:
        (lane.reduce if step.type == "re" else lane.copy)(target, source)
    if does.sends:
        lane.send(target, block.send_to, channel)
