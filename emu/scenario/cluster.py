"""The `[cluster]` table."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import PrivateAttr, WithJsonSchema, WrapValidator, model_validator

from emu.errors import ScenarioError
from emu.scenario.cluster_values import read_encode_passes, read_links, read_message_time, read_sites
from emu.scenario.fields import (
    Count,
    Factor,
    Field,
    Index,
    Moment,
    Name,
    PerNode,
    Rate,
    Section,
    Size,
    Speed,
    Time,
    reader,
    tables,
)
from emu.scenario.flops import rate, read_flops
from emu.scenario.implied import as_made, with_implied
from emu.scenario.levels import Level, read_levels, totals
from emu.scenario.presets import preset_name
from emu.scenario.software import (
    LibraryName,
    Software,
    TransportName,
    gpu_link,
    installed,
    read_software,
)
from emu.scenario.wiring import NicSlot, check_nic_slots, read_nic_slots
from emu.software.stack import FIGURES, Installed

if TYPE_CHECKING:
    from emu.scenario.fabric import AnyFabric
else:  # their models are slow to define, so `_fabric` imports them for a scenario that has one
    AnyFabric = Any

MAX_RANKS = 2**21


def is_topohub(links: str) -> bool:
    return links.lower().startswith("topohub:")


def _fabric(value: Any) -> AnyFabric:
    from emu.scenario.fabric import read_fabric

    return read_fabric(value)


class ClusterSettings(Section):
    """The machine to emulate. A list here has one value per node."""

    paths = ("links", "node_file")
    _warnings: list[str] = PrivateAttr([])
    _given: dict[str, Any] = PrivateAttr({})
    _installed: Installed = PrivateAttr(Installed())

    preset: Annotated[str, reader(preset_name)] | None = Field(
        None, description="A named machine, whose values stand in for the defaults. `emu list` shows them."
    )
    nodes: Count | None = Field(None, le=MAX_RANKS, description="Number of nodes.")
    ranks_per_node: PerNode[Count] = Field(1, description="Processes in a node.")
    levels: Annotated[list[Level], tables(read_levels, {"type": "array"})] | None = Field(
        None,
        description="The parts of a node, outermost first: sockets, NUMA domains, caches or GPUs. "
        'Each is a table such as { name = "socket", count = 2, link_bandwidth = "70 GB/s" }.',
    )
    node_file: str | None = Field(
        None,
        description="The XML of `lstopo --of xml`, NCCL or RCCL, or the output of `nvidia-smi topo -m`. "
        "It fills in `levels` and `nics`. Beside it, each of `levels` changes its level of that name.",
    )
    binding: Annotated[Literal["spread", "packed", "cyclic"], Name] = Field(
        "spread",
        description="Where ranks sit: `spread` evenly over the parts, in order; `packed` into as few as "
        "their `cores` allow; or `cyclic`, dealt in turn to the outermost parts.",
    )
    library: LibraryName | None = Field(
        None,
        description="It chooses the algorithms, and every algorithm pays its costs. `none` costs nothing. "
        "Default: the preset's, or `nccl` with a `gpu` level, `mpich` with other levels, and else `none`.",
    )
    transport: TransportName | None = Field(
        None,
        description="The kind of network. It and the library give the figures below that are not stated. "
        "Default: the preset's, or `infiniband` from 40 Gbit/s up, and else `tcp`.",
    )
    nics: Count = Field(1, le=128, description="NICs in a node. A rank uses the nearest.")
    nic_slots: Annotated[list[NicSlot], tables(read_nic_slots, {"type": "array"})] | None = Field(
        None,
        description="Where NICs hang, and the PCIe links that they share. "
        'Each is a table such as { nics = [0, 1], beside = [0], link_bandwidth = "31.5 GB/s" }.',
    )
    bandwidth: PerNode[Rate] = Field("10 Gbit/s", description="One NIC, in each direction.")
    latency: PerNode[Time] = Field(
        "10 us", description="One way, node to node. Two nodes with different values see their mean."
    )
    message_time: (
        Annotated[
            dict[int, float],
            reader(read_message_time),
            WithJsonSchema({"type": "object", "additionalProperties": {"type": "string"}}),
        ]
        | None
    ) = Field(
        None,
        description="One message alone between two nodes, by size, from the send to its arrival. "
        "It can only add to what `message_overhead`, `latency` and `bandwidth` give.",
    )
    call_overhead: Moment = Field("0 s", description="Core time that each collective costs each rank.")
    message_overhead: PerNode[Moment] = Field(
        "1 us", description="Core time that each message between nodes costs its sender."
    )
    sync_overhead: PerNode[Moment] = Field(
        "200 ns", description="Core time that each signal or message inside a node costs its sender."
    )
    message_gap: Moment | None = Field(
        None, description="How long each message holds its NICs beyond its bytes: 1 over their message rate."
    )
    copy_overhead: Moment | None = Field(
        None, description="Core time that each local copy or reduction costs, however short it is."
    )
    handshake: Moment = Field(
        "0 s",
        description="How much longer a long message is in flight, since its two ends first agree on it.",
    )
    network_share: Factor = Field(1.0, le=1, description="The share of a link's rate that messages reach.")
    link_share: Factor = Field(1.0, le=1, description="The same for the links inside a node.")
    passes: Factor = Field(
        1.0, le=1000, description="How many times the library goes over the data for each copy or reduction."
    )
    software: Annotated[dict[str, Software], tables(read_software, {"type": "object"})] | None = Field(
        None,
        description="By collective: where it differs from the others, as { allreduce = { passes = 2 } }.",
    )
    rated: dict[Literal["bandwidth", "gpu_link_bandwidth", "core_bandwidth"], Rate] | None = Field(
        None,
        description="The rates on the hardware's labels, where the keys above hold what a library reaches. "
        "`nccl` makes its choices by these.",
    )
    core_bandwidth: PerNode[Rate] = Field("10 GB/s", description="What one rank copies, reduces or encodes.")
    memory_bandwidth: PerNode[Rate] = Field(
        "250 GB/s", description="A node's memory, which reads and writes share, as on a data sheet."
    )
    encode_passes: Annotated[dict[str, Factor], reader(read_encode_passes)] | None = Field(
        None,
        description="By wire format: how many passes over its data encoding a message costs the sender, "
        "as { topk = 4 }. Default: 1 for each.",
    )
    nodes_per_rack: Count | None = Field(
        None, description="Short for a `fat_tree` of two tiers, with this many nodes on each leaf."
    )
    uplink_bandwidth: Rate | None = Field(None, description="A rack's uplink, in each direction.")
    fabric: Annotated[AnyFabric, tables(_fabric, {})] | None = Field(
        None, description='A `fat_tree`, a `dragonfly` or a `torus`, as { name = "torus", shape = [8, 8] }.'
    )
    switches_reduce: bool = Field(
        False, description="The network's switches can add, as with SHARP, so `auto` may choose `in_network`."
    )
    links: Annotated[str | list[dict[str, Any]], reader(read_links)] | None = Field(
        None,
        description="A graph of sites: a CSV, GML or GraphML file, Slurm's `topology.conf`, a list of "
        'tables, or "topohub:NAME". It names the nodes.',
    )
    sites: Annotated[list[str | int], reader(read_sites)] | None = Field(
        None, description="The sites of `links` to keep, in the order of their nodes. Default: all."
    )
    nodes_per_site: dict[str, Index] | PerNode[Index] | None = Field(
        None,
        description="Nodes at each site: one number, one per site, or a table of the sites that do not "
        "have 1, as { spine = 0 }. A site with none is a switch.",
    )
    links_latency: Annotated[Literal["one_way", "round_trip"], Name] | None = Field(
        None, description="What a `delay` column of `links` holds: `one_way` or `round_trip` times."
    )
    links_bandwidth: Rate | None = Field(
        None, description="The rate of each link for which `links` gives none, as in topohub's graphs."
    )
    jitter: Moment | None = Field(
        None,
        description="Each message between nodes is delayed by a seeded random time, uniform up to this.",
    )
    bandwidth_variation: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Each link loses a seeded random share of its rate, uniform up to this, "
        "drawn anew every `variation_period`.",
    )
    variation_period: Time | None = Field(None, description="How long each draw of link rates lasts.")
    cores_per_rank: Count = Field(
        1,
        description="The cores that a rank's threads have, such as those of OpenMP, torch or Numba.",
    )
    cpu_speed: PerNode[Factor] = Field(
        1.0, description="How many times faster than this host a rank runs users' code."
    )
    flops: Annotated[PerNode[Speed] | dict[str, Speed], WrapValidator(read_flops)] = Field(
        "100 GFLOP/s",
        description="One rank's arithmetic, in training and in GPU scripts. It may be a table by format, as "
        '{ bfloat16 = "989 TFLOP/s" }.',
    )
    gpu_speed: Factor = Field(
        1.0, description="How many times faster than our prices a GPU launches and runs operators."
    )
    memory: PerNode[Size] | None = Field(
        None, description="One rank's memory, in training and in GPU scripts. Default: no limit."
    )

    @model_validator(mode="after")
    def _pairs(self) -> Self:
        for key in ("links", "nodes_per_rack", "uplink_bandwidth"):
            if self.fabric and getattr(self, key) is not None:
                raise ValueError(
                    f"fabric and {key} each describe the whole network: keep one. A fat_tree's "
                    "nodes_per_switch and oversubscription describe racks, and links can describe any graph."
                )
        for one, other in (
            ("nodes_per_rack", "uplink_bandwidth"),
            ("bandwidth_variation", "variation_period"),
        ):
            if (getattr(self, one) is None) != (getattr(self, other) is None):
                raise ValueError(f"{one} and {other} go together: set both or neither")
        return self

    @model_validator(mode="after")
    def _graph(self) -> Self:
        for key in ("sites", "nodes_per_site", "links_latency", "links_bandwidth"):
            if self.links is None and getattr(self, key) is not None:
                raise ValueError(f'{key} needs a graph: set links, as links = "wan.csv", or leave {key} out')
        if self.links is not None and self.nodes_per_rack is not None:
            raise ValueError("links and nodes_per_rack do not go together: in a graph, use nodes_per_site")
        if self.switches_reduce and (self.links is not None or (self.fabric and self.fabric.name == "torus")):
            raise ValueError("switches_reduce needs one switch, racks, a fat tree or a dragonfly")
        return self

    @model_validator(mode="after")
    def _table(self) -> Self:
        if self.message_time and self.links is not None:
            raise ValueError("message_time describes one kind of link, and links has many: keep one of them")
        if self.message_time and not {"bandwidth", "latency"} <= self.model_fields_set:
            raise ValueError(
                "message_time needs bandwidth (the most that a NIC carries) and latency (the least) beside it"
            )
        return self

    @model_validator(mode="after")
    def _nodes(self) -> Self:
        if self.nic_slots:
            check_nic_slots(self.nic_slots, self.nics, max(totals(self.levels or []), default=1))
        if self.binding == "packed" and not (self.levels and self.levels[-1].cores):
            raise ValueError('binding = "packed" needs `cores` on the innermost of the levels')
        if self.nics > 1 and self.links is not None and "bandwidth" not in self.model_fields_set:
            raise ValueError(
                "nics needs bandwidth beside it: in a graph of links, NICs have no limit without it"
            )
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _implied(cls, given: dict[str, Any], validate: Callable[[Any], Self]) -> Self:
        try:
            values, warnings = with_implied(given)
            made = as_made(given, values)
        except ScenarioError as error:
            raise ValueError(str(error)) from None
        settings = validate(values)
        if not settings.rated and 0 < gpu_link(settings.levels or ()) < made.gpu_link:
            settings = settings.model_copy(update={"rated": {"gpu_link_bandwidth": made.gpu_link}})
        if (size := settings.nodes_per_rack) and (rate := settings.uplink_bandwidth):
            from emu.scenario.fabric import Racks

            racks = Racks(name="fat_tree", nodes_per_switch=min(size, MAX_RANKS), uplink_bandwidth=rate)
            settings = settings.model_copy(update={"fabric": racks})
            if size >= (settings.nodes or 0):
                warnings.append("cluster.uplink_bandwidth has no effect: all nodes are in one rack")
        settings._warnings, settings._given = warnings, given
        settings._installed = installed(
            settings.library,
            settings.transport,
            settings.levels or (),
            min(settings.bandwidth),
            given.keys(),
            made,
        )
        return settings

    @property
    def warnings(self) -> list[str]:
        """What had to be assumed."""
        return self._warnings

    @property
    def given(self) -> dict[str, Any]:
        """The table as it was written."""
        return self._given

    def by_node(self, key: str) -> list[Any]:
        """One value, or one for each node. A table of `flops` counts by its rate in float32."""
        values = getattr(self, key)
        return [rate(values, "float32")] if isinstance(values, dict) else values

    @property
    def installed(self) -> Installed:
        return self._installed

    def having(self, software: Installed) -> Self:
        other = self.model_copy()
        other._installed = software
        return other

    def library_for(self, asked: str | None) -> str:
        """The library of a program that has `asked` for one."""
        return self._installed.library_for(asked)

    def seeded(self, seed: int) -> Self:
        """With a fabric whose random choices follow the run's seed."""
        return self.model_copy(update={"fabric": self.fabric.seeded(seed)}) if self.fabric else self

    @classmethod
    def filled(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        filled = super().filled(raw)
        for key in {"bandwidth", "latency"} - raw.keys() if "links" in raw else ():
            filled.pop(key, None)  # in a graph, setting these is not the same as leaving them out
        try:
            implied = with_implied(dict(raw))[0]
        except ScenarioError:  # the point that uses the file reports it
            implied = {}
        if "levels" in implied and "memory_bandwidth" not in raw:  # a level's memory may replace it
            filled.pop("memory_bandwidth")
        # Written out, a default would beat what the table implies, or change a point's key in a journal.
        for key in (
            implied.keys() | {"nics", "binding", "gpu_speed", "switches_reduce", "core_bandwidth", *FIGURES}
        ) - raw.keys():
            filled.pop(key, None)
        return filled

    @classmethod
    def names_file(cls, key: str, value: str) -> bool:
        return not is_topohub(value)
