"""What a tuner or a planner is told, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from emu.schedule.collectives import Goal
from emu.schedule.layout import Layout
from emu.schedule.recording import Writer
from emu.schedule.symmetry import Symmetry

if TYPE_CHECKING:
    from emu.search.sites import SiteGraph


class LevelRates(NamedTuple):
    """One of the scenario's `levels`. None stands for a figure that it does not state.

    Where its parts differ, these are the largest count and the lowest rates.
    """

    name: str
    count: int  # type: ignore[assignment]
    link_bandwidth: float | None
    sync_overhead: float | None
    memory_bandwidth: float | None
    cache_size: int | None
    cache_bandwidth: float | None
    switch_reduces: bool
    wired: bool = False  # as a mesh or a matrix, which `layout.parts.links` gives


class Network(NamedTuple):
    """The cluster as it is now. Rates are bytes a second; arrays go by the cluster's node numbers."""

    capacity: np.ndarray  # of each directed link
    # For arrays of source and target nodes: the links on each route, padded with -1, and its latency.
    # These lead from one node's first NIC to the other's. A node has `layout.parts.nics` equal ones.
    routes: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    shares: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of the flow, on each of those links
    node_names: Sequence[str]
    message_overhead: np.ndarray
    sync_overhead: np.ndarray
    core_bandwidth: np.ndarray
    memory_bandwidth: np.ndarray  # of all of a node's memories, which reads and writes share
    graph: SiteGraph | None = None  # sites and the links between them; None on a switch or in racks
    levels: tuple[LevelRates, ...] = ()  # of a node, outermost first
    torus: tuple[int, ...] | None = None  # its shape, first dimension fastest, if the nodes fill one in order
    # For some nodes and one NIC of each: the number of the switch above it, for each tier.
    switches_above: Callable[[np.ndarray, int], list[np.ndarray]] = lambda nodes, nic: []
    switches_reduce: bool = False
    rated: Mapping[str, float] = {}  # the scenario's table of that name
    library: str = "none"  # whose costs the call pays
    transport: str | None = None
    # Between each two innermost parts of a node: the rate of a transfer that has the links to itself.
    part_rates: Callable[[], np.ndarray] = lambda: np.full((1, 1), inf)
    nic_rate_limit: float = inf  # what the PCIe slots of all of a node's NICs carry together


@dataclass
class Effort:
    """What timing candidates has cost so far. Searches inside a search all add to one count."""

    operations: int = 0
    expected: int = 0  # a guess at how many it will be, which says whether to compile from the start


@dataclass(frozen=True)
class Context:
    """The call that an algorithm is being chosen or tuned for."""

    layout: Layout
    goal: Goal
    item_bytes: int  # of a tensor element: parameters in bytes mean these
    wire_bytes: float  # per element between nodes, on average
    network: Network
    seed: int
    # The timer's figure for this call done that way, or CapacityError if it has more operations than given.
    # Infinite if a lower bound shows that it cannot beat the seconds given. Call it through a `Search`.
    time: Callable[[Choice, int, float], float]
    effort: Effort
    dtype: str = "float32"
    op: str = "sum"

    @property
    def count(self) -> int:
        return self.goal.count


@dataclass
class Choice:
    """An algorithm with every parameter settled."""

    write: Writer
    parameters: dict[str, Any] = field(default_factory=dict)  # for the result: plain JSON values
    plan: dict[str, Any] | None = None  # trees, roots and shares, where there are any
    warnings: list[str] = field(default_factory=list)
    trusted: bool = True  # False if a user's code writes any of it: then even a prediction proves it first
    symmetry: Symmetry | None = None
    advice: Callable[[], str] | None = None  # a sentence on what would be faster; it may cost some timings
    settled: int = 0  # in a pipeline: the rounds that it takes for all of its stages to be at work at once
    adds_in_float32: bool = False  # 16-bit floats are rounded only to travel, as in an NVSwitch. That is free
