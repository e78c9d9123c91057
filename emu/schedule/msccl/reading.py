"""Reads an MSCCL algorithm file into thread blocks and steps, and refuses what MSCCL's own parser would."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from emu.errors import ScenarioError

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

MAX_FILE_BYTES = 32 * 2**20
MAX_CHUNKS = 2**20


class StepType(NamedTuple):
    """In this order, a step receives, reads its source, writes its target, and sends."""

    receives: bool
    reads: bool
    writes: bool
    sends: bool


STEP_TYPES = {
    "s": StepType(False, True, False, True),
    "r": StepType(True, False, True, False),
    "rcs": StepType(True, False, True, True),
    "rrc": StepType(True, True, True, False),
    "rrs": StepType(True, True, False, True),
    "rrcs": StepType(True, True, True, True),
    "cpy": StepType(False, True, True, False),
    "re": StepType(False, True, True, False),
    "nop": StepType(False, False, False, False),
}


class Chunks(NamedTuple):
    buffer: str  # "i", "o" or "s": the input, the output or scratch
    first: int
    stop: int


class MscclStep(NamedTuple):
    name: str  # as errors call it
    type: str
    source: Chunks | None
    target: Chunks | None
    after: tuple[int, int] | None  # the thread block of this rank that it waits for, and the step there
    announces: bool  # only such a step tells other thread blocks how far its own has come


class ThreadBlock(NamedTuple):
    send_to: int
    receive_from: int
    channel: int
    steps: list[MscclStep]


class MscclFile(NamedTuple):
    path: Path
    collective: str  # as the file spells it
    chunks: int  # in the whole vector
    in_place: bool
    ranks: list[dict[int, ThreadBlock]]


def parse(path: Path, text: str) -> MscclFile:
    from defusedxml import DefusedXmlException, ElementTree

    try:
        top = ElementTree.fromstring(text.strip())
    except DefusedXmlException:
        raise ScenarioError(f"{path} declares XML entities, which are not read. Write them out.") from None
    except ElementTree.ParseError as error:
        raise ScenarioError(f"{path} is not valid XML: {error}") from None
    if top.tag != "algo":
        raise ScenarioError(f"{path} is no MSCCL algorithm: it begins with <{top.tag[:40]}>, not with <algo>")
    where = str(path)
    size, gpus = _number(top, "ngpus", where, 1), _by_id(top, "gpu", where)
    if len(gpus) != size or max(gpus) >= size:
        raise ScenarioError(
            f"{path} says ngpus={size}, so it needs one <gpu> for each id from 0 to {size - 1}"
        )
    return MscclFile(
        path,
        top.get("coll", "custom"),
        _number(top, "nchunksperloop", where, 1, MAX_CHUNKS),
        "inplace" in top.attrib and bool(_number(top, "inplace", where, 0, 1)),
        [_thread_blocks(gpus[rank], rank, size, f"{path}: rank {rank}") for rank in range(size)],
    )


def _thread_blocks(gpu: Element, rank: int, ranks: int, where: str) -> dict[int, ThreadBlock]:
    scratch, blocks = _number(gpu, "s_chunks", where, 0, MAX_CHUNKS), {}
    users: dict[tuple[str, int, int], int] = {}  # of each connection
    for number, element in _by_id(gpu, "tb", where).items():
        here = f"{where}, thread block {number}"
        peers = {side: _number(element, side, here, -1, ranks - 1) for side in ("send", "recv")}
        channel, steps = _number(element, "chan", here), []
        for step in (_step(each, number, scratch, where) for each in element.findall("step")):
            does = STEP_TYPES[step.type]
            for side in ["send"] * does.sends + ["recv"] * does.receives:
                if peers[side] in (-1, rank):
                    raise ScenarioError(
                        f'{where}, {step.name}: type "{step.type}" needs another rank as {side}'
                    )
                if (other := users.setdefault((side, peers[side], channel), number)) != number:
                    raise ScenarioError(
                        f"{here}: thread block {other} has {side}={peers[side]} on channel {channel} too, "
                        "so their messages have no order. Give one of them another channel."
                    )
            steps.append(step)
        blocks[number] = ThreadBlock(peers["send"], peers["recv"], channel, steps)
    return blocks


def _step(element: Element, block: int, scratch: int, rank: str) -> MscclStep:
    name = f"thread block {block}, step {_number(element, 's', f'{rank}, thread block {block}')}"
    where, kind = f"{rank}, {name}", element.get("type", "")
    if kind not in STEP_TYPES:
        raise ScenarioError(
            f'{where}: there is no step type "{kind[:40]}". Use one of: {", ".join(STEP_TYPES)}'
        )

    def chunks(side: str) -> Chunks:
        buffer, first = element.get(f"{side}buf", ""), _number(element, f"{side}off", where)
        stop = first + _number(element, "cnt", where)
        if buffer not in ("i", "o", "s"):
            raise ScenarioError(f'{where}: {side}buf must be "i", "o" or "s", not "{buffer[:40]}"')
        if buffer == "s" and stop > scratch:
            raise ScenarioError(f"{where}: it uses chunks {first}:{stop} of a scratch buffer of {scratch}")
        return Chunks(buffer, first, stop)

    does, other = STEP_TYPES[kind], _number(element, "depid", where, -1)
    return MscclStep(
        name,
        kind,
        chunks("src") if does.reads else None,
        chunks("dst") if does.writes else None,
        (other, _number(element, "deps", where)) if other >= 0 else None,
        bool(_number(element, "hasdep", where, 0, 1)) and kind != "nop",
    )


def _by_id(parent: Element, tag: str, where: str) -> dict[int, Element]:
    found: dict[int, Element] = {}
    for element in parent.findall(tag):
        if found.setdefault(number := _number(element, "id", where), element) is not element:
            raise ScenarioError(f"{where}: two <{tag}> have the id {number}")
    return found


def _number(element: Element, key: str, where: str, least: int = 0, most: int = 2**31) -> int:
    if (text := element.get(key)) is None:
        raise ScenarioError(f"{where}: <{element.tag}> lacks the attribute {key}")
    try:
        if least <= int(text) <= most:
            return int(text)
    except ValueError:
        pass
    limits = f"of {least} or more" if most == 2**31 else f"from {least} to {most:,}"
    raise ScenarioError(f'{where}: {key} must be a whole number {limits}, not "{text[:40]}"')
