"""`[cluster] fabric`: a fat tree, a dragonfly or a torus, and where in it the job sits."""

from collections import Counter
from collections.abc import Mapping
from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import WithJsonSchema, model_validator

from emu.common.names import nearest, plain
from emu.errors import ScenarioError
from emu.scenario.fields import Count, Factor, Field, Index, Moment, Name, Rate, Section, reader

MAX_NODES, MAX_UPLINKS = 2**22, 4096
_PLACEMENTS = ("packed", "scattered", "shuffled")

Share = Annotated[float, Field(ge=0, lt=1)]
Routing = Annotated[Literal["adaptive", "ecmp", "destination"], Name]
_ROUTING = (
    "Among equal paths: `adaptive` spreads a flow over all of them, `ecmp` hashes it onto one by the "
    "seed, and `destination` picks one by the receiver's number."
)
_NODES = "The nodes of the whole fabric, if the job has only some of them. Default: as many as it needs."


def _placement(value: Any) -> Any:
    if isinstance(value, str):
        if plain(value) not in _PLACEMENTS:
            raise ScenarioError(f'there is no placement "{value}". {nearest(value, _PLACEMENTS)}')
        return plain(value)
    if not (isinstance(value, list | tuple) and value and all(type(n) is int and n >= 0 for n in value)):
        raise ScenarioError('must be "packed", "scattered", "shuffled", or a list of nodes such as [0, 4, 9]')
    node, times = Counter(value).most_common(1)[0]
    if times > 1:
        raise ScenarioError(f"node {node} is listed twice")
    if max(value) >= MAX_NODES:
        raise ScenarioError(f"node {max(value):,} is past the limit of {MAX_NODES:,} nodes")
    return value


class FabricSettings(Section):
    """What every fabric has."""

    tiers_of_links: ClassVar[tuple[str, ...]]

    placement: Annotated[
        str | list[int],
        reader(_placement),
        WithJsonSchema({"anyOf": [{"enum": list(_PLACEMENTS), "type": "string"}, {"type": "array"}]}),
    ] = Field(
        "packed",
        description="Which of the fabric's nodes the job has: the first ones; random ones in rising order "
        "(`scattered`) or in random order (`shuffled`); or those listed.",
    )
    other_traffic: Share | dict[Annotated[str, Name], Share] = Field(
        0.0,
        description="The share of the links' rate that other jobs take, below 1: one number for all links "
        "but the NICs' own, or a table by tier, as { global = 0.3 }.",
    )

    seed: Index | None = Field(
        None, lt=2**63, description="For a random placement and for `ecmp`. Default: the run's seed."
    )

    @model_validator(mode="after")
    def _known_tiers(self) -> Self:
        for tier in self.other_traffic if isinstance(self.other_traffic, dict) else ():
            if tier not in self.tiers_of_links:
                advice = nearest(tier, self.tiers_of_links)
                raise ValueError(f'other_traffic: this fabric has no tier "{tier}". {advice}')
        return self

    def left(self, tier: str) -> float:
        """The share of a tier's links that other jobs leave to this one."""
        taken = self.other_traffic
        return 1 - (taken.get(tier, 0.0) if isinstance(taken, dict) else taken)

    def seeded(self, seed: int) -> Self:
        """With the run's seed, if it needs one and has none of its own."""
        random = self.placement in _PLACEMENTS[1:] or getattr(self, "routing", None) == "ecmp"
        return self.model_copy(update={"seed": seed}) if random and self.seed is None else self


class FatTreeSettings(FabricSettings):
    """Nodes hang from leaf switches, which spine switches join. With three tiers, core switches join pods."""

    tiers_of_links = ("spine", "core")

    name: Literal["fat_tree"] = Field(description="The kind of fabric.")
    nodes_per_switch: Count = Field(16, le=MAX_NODES, description="Nodes on one leaf switch.")
    oversubscription: Factor = Field(
        1.0, ge=1, le=10**6, description="A leaf's rate towards its nodes, over its rate towards the spines."
    )
    uplinks: Count | None = Field(
        None,
        le=MAX_UPLINKS,
        description="The links that share a leaf's rate towards the spines. "
        "Default: as many as leave each of them at least a NIC's rate.",
    )
    rails: bool = Field(
        False, description="Rail-optimised: each NIC of a node has another leaf. Otherwise they share one."
    )
    tiers: Count | None = Field(
        None, ge=2, le=3, description="Tiers of switches. Default: 2, or 3 with `switches_per_pod`."
    )
    switches_per_pod: Count | None = Field(
        None,
        le=MAX_NODES,
        description="With three tiers: the leaves in a pod. Default: `nodes_per_switch` for each rail.",
    )
    core_oversubscription: Factor = Field(
        1.0, ge=1, le=10**6, description="A spine's rate towards its leaves, over its rate towards the core."
    )
    hop_latency: Moment = Field("0 s", description="What each link between two switches adds to `latency`.")
    routing: Routing = Field("adaptive", description=_ROUTING)
    nodes: Count | None = Field(None, le=MAX_NODES, description=_NODES)

    @property
    def has_core(self) -> bool:
        return self.tiers == 3 or self.switches_per_pod is not None

    def uplink(self, towards_nodes: float) -> tuple[str, float]:
        """The key that sets a leaf's rate towards the spines, and that rate."""
        return "fabric.oversubscription", towards_nodes / self.oversubscription

    @model_validator(mode="after")
    def _core(self) -> Self:
        if self.tiers == 2 and self.switches_per_pod:
            raise ValueError("two tiers have no pods: set tiers = 3, or leave switches_per_pod out")
        busy_core = isinstance(self.other_traffic, dict) and self.other_traffic.get("core")
        if not self.has_core and (self.core_oversubscription != 1 or busy_core):
            raise ValueError("two tiers have no core to oversubscribe or to share: set tiers = 3")
        return self


class Racks(FatTreeSettings):
    """The tree that `nodes_per_rack` and `uplink_bandwidth` spell. Its uplinks have a rate of their own."""

    uplink_bandwidth: float

    def uplink(self, towards_nodes: float) -> tuple[str, float]:
        return "uplink_bandwidth", self.uplink_bandwidth


class DragonflySettings(FabricSettings):
    """A local link joins every two switches of a group, and global links join every two groups."""

    tiers_of_links = ("local", "global")

    name: Literal["dragonfly"] = Field(description="The kind of fabric.")
    nodes_per_switch: Count = Field(4, le=MAX_NODES, description="Nodes on one switch.")
    switches_per_group: Count = Field(8, le=1024, description="Switches in one group.")
    local_bandwidth: Rate | None = Field(
        None, description="One local link, in each direction. Default: a NIC's `bandwidth`."
    )
    global_bandwidth: Rate | None = Field(
        None, description="One global link, in each direction. Default: a NIC's `bandwidth`."
    )
    global_links: Count = Field(1, le=64, description="Global links between each two groups.")
    hop_latency: Moment = Field("0 s", description="What each local link adds to `latency`.")
    global_latency: Moment | None = Field(
        None, description="What a global link adds to `latency`. Default: `hop_latency`."
    )
    routing: Routing = Field("adaptive", description=_ROUTING)
    nodes: Count | None = Field(None, le=MAX_NODES, description=_NODES)


class TorusSettings(FabricSettings):
    """A grid of nodes that wraps round. Each has a link of `bandwidth` to each neighbour, and no NIC."""

    tiers_of_links = ("links",)

    name: Literal["torus"] = Field(description="The kind of fabric.")
    shape: list[Count] = Field(
        min_length=1,
        max_length=24,
        description="Nodes along each dimension, as [8, 8]. Node numbers run along the first one first.",
    )

    @model_validator(mode="after")
    def _size(self) -> Self:
        if prod(self.shape) > MAX_NODES:
            raise ValueError(f"shape has {prod(self.shape):,} nodes, and the limit is {MAX_NODES:,}")
        return self


AnyFabric = FatTreeSettings | DragonflySettings | TorusSettings
FABRICS: dict[str, type[AnyFabric]] = {
    "fat_tree": FatTreeSettings,
    "dragonfly": DragonflySettings,
    "torus": TorusSettings,
}


def read_fabric(value: Any) -> AnyFabric:
    if isinstance(value, AnyFabric):
        return value
    if not isinstance(value, str | Mapping):
        raise ScenarioError('must be one table, as { name = "torus", shape = [8, 8] }')
    table = {"name": value} if isinstance(value, str) else {plain(str(k)): v for k, v in value.items()}
    if "name" not in table:
        raise ScenarioError(f"needs a name: {', '.join(FABRICS)}")
    if (name := plain(str(table["name"]))) not in FABRICS:
        raise ScenarioError(f'there is no fabric "{table["name"]}". {nearest(name, FABRICS)}')
    return FABRICS[name].read(table | {"name": name}, name)
