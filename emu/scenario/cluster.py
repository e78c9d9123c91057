"""The `[cluster]` table."""

from __future__ import annotations

from typing import Self

from pydantic import Field, model_validator

from emu.scenario.fields import Count, Factor, Moment, PerNode, Rate, Section, Size, Speed, Time

MAX_RANKS = 1_000_000


class ClusterSettings(Section):
    """The machine to emulate. A list here has one value per node."""

    nodes: Count | None = Field(None, le=MAX_RANKS, description="Number of nodes.")
    ranks_per_node: PerNode[Count] = Field(1, description="Processes in a node.")
    bandwidth: PerNode[Rate] = Field("10 Gbit/s", description="A node's NIC, in each direction.")
    latency: PerNode[Time] = Field(
        "10 us", description="One way, node to node. Two nodes with different values see their mean."
    )
    message_overhead: PerNode[Time] = Field(
        "1 us", description="Core time that each message between nodes costs its sender."
    )
    sync_overhead: PerNode[Time] = Field(
        "200 ns", description="Core time that each signal or message inside a node costs its sender."
    )
    core_bandwidth: PerNode[Rate] = Field("10 GB/s", description="What one rank copies, reduces or encodes.")
    memory_bandwidth: PerNode[Rate] = Field("100 GB/s", description="Shared by a node's ranks.")
    nodes_per_rack: Count | None = Field(None, description="Puts the nodes in racks, in order.")
    uplink_bandwidth: Rate | None = Field(None, description="A rack's uplink, in each direction.")
    jitter: Moment | None = Field(
        None, description="Each message's latency grows by a seeded random amount, uniform up to this."
    )
    bandwidth_variation: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Each link loses a seeded random share of its rate, uniform up to this, "
        "drawn anew every `variation_period`.",
    )
    variation_period: Time | None = Field(None, description="How long each draw of link rates lasts.")
    cpu_speed: PerNode[Factor] = Field(
        1.0, description="How many times faster than this host a rank runs users' code."
    )
    flops: PerNode[Speed] = Field("100 GFLOP/s", description="One rank's arithmetic, in training.")
    memory: PerNode[Size] | None = Field(
        None, description="One rank's memory, in training. Default: no limit."
    )

    @model_validator(mode="after")
    def _pairs(self) -> Self:
        for one, other in (
            ("nodes_per_rack", "uplink_bandwidth"),
            ("bandwidth_variation", "variation_period"),
        ):
            if (getattr(self, one) is None) != (getattr(self, other) is None):
                raise ValueError(f"{one} and {other} go together: set both or neither")
        return self
