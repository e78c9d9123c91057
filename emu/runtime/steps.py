"""The form in which a rank gets its part of a schedule."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

# What a step does to memory. Its role (emu.timing.events) says whom it waits for or tells.
NOTHING, COPY, COMBINE, ADD_STATISTICS, MEASURE, LOAD, STORE = range(7)
LEND, SNAPSHOT, ENCODE, FORWARD = range(7, 11)  # how a message between nodes gets its payload
FROM_MESSAGE = -1
FLIPPED = 1  # a flag on a message: a fault flips one of its bits


class Step(NamedTuple):
    role: int
    last: int  # of its lane
    peer: int
    partner: int  # the matching step, among the peer's
    action: int
    target: int  # byte offsets in the call's region of the node's memory
    source: int
    size: int
    message: int  # its number among the call's messages between nodes
    seconds: float
    memory: float
    link_bytes: float
    latency: float


INTEGERS = 9


class Part:
    """One rank's steps. Offsets and lengths in the three tables count elements of the step's view."""

    def __init__(self, packed: dict[str, Any]) -> None:
        integers = np.frombuffer(packed["integers"], np.int64).reshape(-1, INTEGERS).tolist()
        floats = np.frombuffer(packed["floats"]).reshape(len(integers), -1).tolist()
        self.steps = [Step(*whole, *real) for whole, real in zip(integers, floats, strict=True)]
        self.lanes = [0] + [at + 1 for at, step in enumerate(self.steps[:-1]) if step.last]
        # step -> (offset, length, value, index, operands swapped, value complete)
        self.pieces: dict[int, list[list[int]]] = packed["pieces"]
        # step -> (offset, length, value, index, where its encoding is kept or -1): rounded for the wire
        self.settles: dict[int, list[list[int]]] = packed["settles"]
        # step -> (offset, length, bytes, where they are kept or -1): a message in a block format
        self.blocks: dict[int, list[list[int]]] = packed["blocks"]
        self.precision: dict[str, Any] = packed["precision"]
        self.ranks, self.rank = packed["group"]
        self.tensor = slice(*packed["tensor"])  # the input, and later the output
        self.statistics = slice(*packed["statistics"])
        # Error feedback: (tensor's key, how many calls it has had) -> remainders by step and piece.
        self.residuals: dict[tuple[str, int], dict[tuple[int, int], Any]] = {}
