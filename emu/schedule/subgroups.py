"""What an algorithm can ask of its group's shape, and the groups that it can cut from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import index
from typing import Self

import numpy as np

from emu.schedule.members import Members
from emu.schedule.recorder import Recorder


class Subgroups:
    """The half of `Group` that records nothing."""

    __slots__ = ("_lane", "_me", "_members", "_nic", "_recorder", "rank", "size")

    def __init__(self, recorder: Recorder, members: Members, me: int, lane: int, nic: int = -1) -> None:
        self._recorder, self._members, self._me, self._lane = recorder, members, me, lane
        self._nic = nic
        self.rank = members.position(me)
        self.size = len(members.ranks)

    @property
    def node_sizes(self) -> tuple[int, ...]:
        """How many ranks the group has on each of its nodes."""
        return self._members.node_sizes

    @property
    def smallest_node(self) -> int:
        """The fewest ranks on any node: cuts that cross the network must come from this."""
        return self._members.smallest_node

    @property
    def node_index(self) -> int:
        """This rank's node, among the group's nodes."""
        return self._members.node_index.item(self.rank)

    @property
    def node(self) -> Self:
        """The group's ranks on this rank's node."""
        node = self.node_index
        return self._part(("node", node), lambda: self._members.at(self._members.on_node(node)))

    @property
    def across_nodes(self) -> Self:
        """The ranks that have this rank's position in their node, one for each node that has one."""
        local, members = self.node.rank, self._members
        return self._part(("across", local), lambda: members.at(members.across_nodes(local)))

    @property
    def domain(self) -> Self:
        """The group's ranks on the nodes that share this one's inner switch, as in an NVLink rack."""
        if self._recorder.layout.parts.nodes_per_switch == 1:
            return self.node
        members, domain_of = self._members, self._recorder.layout.domain_of
        domain = domain_of.item(self._me)
        return self._part(
            ("domain", domain), lambda: members.at(np.flatnonzero(domain_of[members.array] == domain))
        )

    def links_to(self, rank: int) -> int:
        """How many links of a mesh or a matrix join this rank's part directly to that rank's."""
        layout, peer = self._recorder.layout, self._peer(rank)
        if layout.node_of[peer] != layout.node_of[self._me]:
            return 0
        return layout.parts.links_between(layout.places.part[self._me], layout.places.part[peer])

    @property
    def levels(self) -> tuple[str, ...]:
        """The names of a node's levels, outermost first."""
        return self._recorder.layout.parts.names

    def level(self, name: str) -> Self:
        """The group's ranks in this rank's part of that level. "nic" gives those that share its NIC."""
        node, part_of = self.node, self._recorder.part_of(name)
        part = part_of[self._me]
        return node._part((name, "part", part), lambda: node._members.by_part(name, part_of)[part])

    def across(self, name: str) -> Self:
        """The ranks of this node that have this rank's position in their part of that level."""
        node, position = self.node, self.level(name).rank
        parts = node._members.by_part(name, self._recorder.part_of(name)).values()
        return node._part(
            (name, "across", position), lambda: [p[position] for p in parts if len(p) > position]
        )

    @property
    def nics(self) -> int:
        """How many NICs a node has."""
        return self._recorder.layout.parts.nics

    @property
    def nic(self) -> int:
        """The NIC of this node that the group's messages use: this rank's nearest, unless `via` named one."""
        return self._nic if self._nic >= 0 else int(self._recorder.layout.places.nic[self._me])

    def via(self, nic: int) -> Self:
        """This group on the same lane, whose sends leave and receives arrive by that NIC of the node."""
        if not 0 <= index(nic) < self.nics:
            raise IndexError(f"there is no NIC {nic} in a node that has {self.nics}")
        return type(self)(self._recorder, self._members, self._me, self._lane, nic)

    def starting_at(self, root: int) -> Self:
        """This group, renumbered in the same circular order so that `root` is rank 0."""
        ranks = self._members.ranks
        self._peer(root)
        return self._part(("starting at", root), lambda: [*ranks[root:], *ranks[:root]]) if root else self

    def rank_at(self, node_index: int, position: int = 0) -> int:
        """This group's number for the rank at that position of that node."""
        return self._members.on_node(node_index).item(position)

    def subgroup(self, ranks: Sequence[int]) -> Self:
        """The given ranks of this group, this one among them, renumbered in the given order."""
        return self._part(_key(ranks), lambda: self._chosen(ranks))

    def _chosen(self, ranks: Sequence[int]) -> Sequence[int]:
        if isinstance(ranks, range) and ranks and ranks.step > 0:
            self._peer(ranks[0])
            self._peer(ranks[-1])
            return self._members.ranks[ranks.start : ranks.stop : ranks.step]
        return [self._peer(rank) for rank in ranks]

    def without(self, ranks: Sequence[int]) -> Self:
        """This group less the given ranks."""
        members = self._members
        return self._part(
            ("without", _key(ranks)), lambda: members.at(np.delete(np.arange(self.size), ranks))
        )

    def _part(self, key: Hashable, ranks: Callable[[], Sequence[int]]) -> Self:
        parts = self._members.parts
        if key not in parts:
            parts[key] = Members(self._recorder.layout.node_of, ranks())
        return type(self)(self._recorder, parts[key], self._me, self._lane, self._nic)

    def _peer(self, rank: int) -> int:
        if not 0 <= rank < self.size:
            raise IndexError(f"there is no rank {rank} in a group of {self.size}")
        return self._members.ranks[rank]


def _key(ranks: Sequence[int]) -> Hashable:
    return ranks if isinstance(ranks, range | tuple) else tuple(ranks)
