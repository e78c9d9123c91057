"""A machine as plain data, which `emu show --json` prints and reports draw. Rates are bytes a second."""

from typing import Annotated, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from emu.results.parts import Amount, Range, Whole

Positive = Annotated[int, Field(ge=1, le=2**40)]
Rates = Amount | Annotated[list[Amount], Field(min_length=1)]  # of all parts of a level, or of each


class LevelFacts(TypedDict):
    name: str
    count: Positive | list[Positive]  # in every part of the level above, or in each
    link_bandwidth: Rates | None
    memory_bandwidth: Rates | None
    cache_size: Whole | None
    cache_bandwidth: Rates | None
    sync_overhead_s: Amount | None
    cores: Whole | None
    # Earlier releases stored none of these.
    wiring: NotRequired[str | list[list[Whole]]]
    one_link: NotRequired[Range | None]  # without a switch: the least and the most between two joined parts
    nodes_per_switch: NotRequired[Positive]
    switch_reduces: NotRequired[bool]
    crosses_cpu: NotRequired[bool]  # its links then carry three quarters of their rate


class SlotFacts(TypedDict):
    """A PCIe link that some NICs sit behind."""

    nics: list[Whole]
    link_bandwidth: Amount
    crosses_cpu: bool


class NicFacts(TypedDict):
    first_part: Whole  # of the innermost parts that it sits beside
    last_part: Whole


class NodeKind(TypedDict):
    """Nodes that are alike, described by the first of them."""

    first: str
    nodes: Positive
    first_rank: Whole
    part_of_rank: list[Whole]  # the innermost part of each of its ranks
    nic_of_rank: list[Whole]
    nic_bandwidth: Amount | None  # None: no limit
    core_bandwidth: Amount
    memory_bandwidth: Amount | None  # None: a level has the memory
    message_overhead_s: Amount
    sync_overhead_s: Amount
    cpu_speed: Amount
    flops: Amount


class Tier(TypedDict):
    """The switches, sites or nodes of one kind."""

    name: str
    count: Whole


class LinkKind(TypedDict):
    """The links between two tiers, or within one, whose rate one key of the scenario sets."""

    key: str
    between: Annotated[list[str], Field(min_length=2, max_length=2)]
    directed_links: Whole
    bandwidth: Range  # the least and the most


class LinkFacts(TypedDict):
    source: str
    target: str
    bandwidth: Amount
    latency_s: Amount | None  # in a graph of sites


class NetworkFacts(TypedDict):
    latency_s: Range | None  # the least and the most, from the first node to a sample of the others
    tiers: list[Tier]  # from the nodes upwards
    link_kinds: list[LinkKind]
    # Only a small network lists these.
    links: Annotated[list[LinkFacts], Field(max_length=10_000)]
    tier_of: dict[str, str]


class MachineFacts(TypedDict):
    heading: str
    nodes: Positive
    ranks: Positive
    binding: str
    levels: Annotated[list[LevelFacts], Field(max_length=16)]  # outermost first
    nics: Annotated[list[NicFacts], Field(max_length=10_000)]
    nic_slots: NotRequired[list[SlotFacts]]
    node_kinds: Annotated[list[NodeKind], Field(max_length=100)]  # the commonest few
    network: NetworkFacts
    warnings: list[str]
