"""Where calls lie in their nodes' shared memory."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

import numpy as np

from emu.numerics.formats import numpy_dtype
from emu.numerics.verify import Expected, expect
from emu.runtime.parent.capacity import check_memory
from emu.runtime.parent.processes import RankProcesses
from emu.runtime.parent.session import LoadedProgram
from emu.runtime.protocol import Done, Grant
from emu.transports.memory import ALIGNMENT, Arena, free_space

_CALL_NUMBERS = 2**16  # that each placement has for its calls


def first_of_its_grant(call: int) -> int:
    return call - call % _CALL_NUMBERS


class Placement:
    """Room on each of a program's nodes for some calls of it, side by side.

    With `copies`, each call has as much again, in which its ranks leave their inputs.
    """

    def __init__(self, processes: RankProcesses, loaded: LoadedProgram, calls: int, copies: bool) -> None:
        self.loaded, self.plan, self.calls, self.copies = loaded, loaded.program.plan, calls, copies
        self.first_call = next(processes.numbers) * _CALL_NUMBERS
        self._strides = [max(size, ALIGNMENT) * (1 + copies) for size in loaded.program.sizes]
        nodes = zip(self.plan.schedule.layout.cluster_nodes, self._strides, strict=True)
        needs = [(processes.arenas[node], stride * calls) for node, stride in nodes]
        self.traffic = [len(self.plan.costs.payload), loaded.program.socket_bytes]  # messages, bytes
        if not all(arena.find(size) for arena, size in needs):
            _make_room(processes, needs, self.traffic[1])
        loaded.users += 1
        self._regions = [arena.take(size) for arena, size in needs]

    def grant(self, member: int, key: int, uses: range) -> Grant:
        node = self.plan.schedule.layout.node_of[member]
        region, stride = self._regions[node], self._strides[node]
        place = (self.loaded.number, region.segment.name, region.offset, stride, self.copies * stride // 2)
        return Grant(key, uses, self.first_call, *place)

    def input_of(self, member: int) -> tuple[str, slice]:
        """The segment and the bytes in it that hold a member's input to the first call."""
        region = self._regions[self.plan.schedule.layout.node_of[member]]
        given = self.loaded.program.bytes_of(member, self.plan.spec.goal.given(member))
        return region.segment.name, slice(region.offset + given.start, region.offset + given.stop)

    def vectors(self, copies: bool = False) -> list[np.ndarray]:
        """A view of each member's vector in the first call."""
        dtype, tensors = numpy_dtype(self.plan.precision.dtype), self.loaded.program.tensors
        return [
            self._regions[node].data[self._strides[node] // 2 if copies else 0 :][tensor].view(dtype)
            for node, tensor in zip(self.plan.schedule.layout.node_of.tolist(), tensors, strict=True)
        ]

    def free(self) -> None:
        self.loaded.users -= 1
        for region in self._regions:
            region.free()


@dataclass(eq=False, slots=True)
class Place:
    """A placement that has been granted, and what its ranks have reported of it."""

    placement: Placement
    number: int = 0  # for stochastic rounding
    feedback: tuple[str, int] = ("", 0)
    key: int = 0  # of its form, and the first of its uses, if it was granted ahead
    first_use: int = 0
    reports: dict[int, Done] = field(default_factory=dict)  # each rank's latest
    through: int = 0  # the members that have finished all its calls

    def expected(self, seed: int) -> Expected:
        """What the call must give, from its inputs."""
        placement, loaded = self.placement, self.placement.loaded
        inputs, residuals = (
            placement.vectors(placement.copies),
            loaded.residuals.get(self.feedback[0]),
        )
        return expect(loaded.program.values, inputs, placement.plan.precision, seed, self.number, residuals)


def _make_room(processes: RankProcesses, needs: list[tuple[Arena, int]], traffic: int) -> None:
    space, freed = free_space(), sum(arena.shrink() for arena, _ in needs)
    shared = sum(size for arena, size in needs if not arena.find(size))
    deadline = time.monotonic() + 2  # the system has the space back only once the ranks have let go
    while (
        space is not None and (free_space() or 0) < min(shared, space + freed) and time.monotonic() < deadline
    ):
        processes.put_back(processes.poll(0.01))
        time.sleep(0.01)
    # Sends are eager, so much of a call's traffic can be waiting at its receivers at once.
    check_memory(shared, min(traffic, shared))
