"""Cartesian and graph topologies. Ranks keep their order: `reorder` is a permission, which is not used."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import c_int
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

from emu.integrations.mpi.abi import either
from emu.integrations.mpi.chapters.communicators import meet
from emu.integrations.mpi.checks.groups import made_alike
from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.constants import PROC_NULL, UNDEFINED, UNWEIGHTED, ErrorClass
from emu.integrations.mpi.errors import MpiError, require
from emu.integrations.mpi.request import result_of
from emu.integrations.mpi.signatures import (
    Address,
    Ignored,
    Ints,
    function,
)


class GridTopology(NamedTuple):
    dims: list[int]
    periods: list[int]

    def coordinates(self, rank: int) -> list[int]:
        return [rank // prod(self.dims[axis + 1 :]) % size for axis, size in enumerate(self.dims)]

    def rank_at(self, coordinates: Sequence[int]) -> int:
        rank = 0
        for at, size, periodic in zip(coordinates, self.dims, self.periods, strict=True):
            if not (periodic or 0 <= at < size):
                return PROC_NULL
            rank = rank * size + at % size
        return rank

    def shifted(self, rank: int, axis: int, distance: int) -> int:
        coordinates = self.coordinates(rank)
        coordinates[axis] += distance
        return self.rank_at(coordinates)

    def sources(self, rank: int) -> list[int]:
        return [self.shifted(rank, axis, step) for axis in range(len(self.dims)) for step in (-1, 1)]

    def targets(self, rank: int) -> list[int]:
        return self.sources(rank)


class GraphTopology(NamedTuple):
    ends: list[int]  # where each rank's edges end
    edges: list[int]

    def sources(self, rank: int) -> list[int]:
        return self.edges[self.ends[rank - 1] if rank else 0 : self.ends[rank]]

    def targets(self, rank: int) -> list[int]:
        return self.sources(rank)


class DistributedTopology(NamedTuple):
    """Only this rank's edges, each as a rank and a weight."""

    incoming: list[tuple[int, int]]
    outgoing: list[tuple[int, int]]
    weighted: bool

    def sources(self, rank: int) -> list[int]:
        return [source for source, _ in self.incoming]

    def targets(self, rank: int) -> list[int]:
        return [target for target, _ in self.outgoing]


Topology = TypeVar("Topology", GridTopology, GraphTopology, DistributedTopology)
_KINDS = {
    GraphTopology: (either(1, 2), "graph"),
    GridTopology: (either(2, 1), "Cartesian"),
    DistributedTopology: (3, "distributed graph"),
}


def _topology(comm: MpiComm, kind: type[Topology]) -> Topology:
    if not isinstance(comm.topology, kind):
        raise MpiError(ErrorClass.TOPOLOGY, f"the communicator has no {_KINDS[kind][1]} topology")
    return comm.topology


def _first_ranks(comm: MpiComm, size: int) -> Sequence[int]:
    comm.require_one_group()
    require(
        size <= comm.size, ErrorClass.ARG, f"the topology has {size} ranks, and the communicator {comm.size}"
    )
    return comm.members[:size]


def _with_topology(comm: MpiComm, members: Sequence[int], topology: Topology) -> MpiComm | None:
    meet(comm)
    if made := comm.child(comm.next_context(), members):
        made.topology = topology
    return made


@function
def topo_test(comm: MpiComm) -> int:
    return UNDEFINED if comm.topology is None else _KINDS[type(comm.topology)][0]


@function
def cart_create(comm: MpiComm, count: int, dims: Ints, periods: Ints, reorder: bool) -> MpiComm | None:
    grid = GridTopology(dims[:count], [int(bool(each)) for each in periods[:count]])
    require(min(grid.dims, default=1) > 0, ErrorClass.DIMS, f"the dimensions are {grid.dims}")
    made = _with_topology(comm, _first_ranks(comm, prod(grid.dims)), grid)
    return made_alike(made, "MPI_Cart_create", f"the dimensions {grid[0]} and the periods {grid[1]}")


@function
def cart_sub(comm: MpiComm, remain: Ints) -> MpiComm | None:
    grid = _topology(comm, GridTopology)
    kept = [axis for axis in range(len(grid.dims)) if remain[axis]]
    where = tuple(slice(None) if axis in kept else at for axis, at in enumerate(grid.coordinates(comm.rank)))
    members = np.reshape(comm.members, grid.dims)[where].ravel().tolist()
    return _with_topology(comm, members, GridTopology(*([values[axis] for axis in kept] for values in grid)))


@function
def cart_map(comm: MpiComm, count: int, dims: Ints, periods: Ints) -> int:
    return graph_map(comm, prod(dims[:count]), None, None)


@function
def cartdim_get(comm: MpiComm) -> int:
    return len(_topology(comm, GridTopology).dims)


@function
def cart_get(comm: MpiComm, room: int) -> tuple[list[int], list[int], list[int]]:
    grid = _topology(comm, GridTopology)
    return grid.dims[:room], grid.periods[:room], grid.coordinates(comm.rank)[:room]


@function
def cart_rank(comm: MpiComm, coordinates: Ints) -> int:
    grid = _topology(comm, GridTopology)
    rank = grid.rank_at(point := coordinates[: len(grid.dims)])
    require(rank != PROC_NULL, ErrorClass.ARG, f"{point} is outside the grid of {grid.dims}")
    return rank


@function
def cart_coords(comm: MpiComm, rank: int, room: int) -> list[int]:
    return _topology(comm, GridTopology).coordinates(comm.peer(rank))[:room]


@function
def cart_shift(comm: MpiComm, axis: int, distance: int) -> tuple[int, int]:
    grid = _topology(comm, GridTopology)
    require(0 <= axis < len(grid.dims), ErrorClass.DIMS, f"the grid of {grid.dims} has no direction {axis}")
    return grid.shifted(comm.rank, axis, -distance), grid.shifted(comm.rank, axis, distance)


@function
def graph_create(comm: MpiComm, size: int, ends: Ints, edges: Ints, reorder: bool) -> MpiComm | None:
    members = _first_ranks(comm, size)
    require([0, *ends[:size]] == sorted([0, *ends[:size]]), ErrorClass.ARG, "the index must never fall")
    graph = GraphTopology(ends[:size], edges[: ends[size - 1] if size else 0])
    require(all(0 <= rank < size for rank in graph.edges), ErrorClass.RANK, "an edge leads out of the graph")
    return _with_topology(comm, members, graph)


@function
def graph_map(comm: MpiComm, size: int, ends: Ints, edges: Ints) -> int:
    return comm.rank if comm.rank < len(_first_ranks(comm, size)) else UNDEFINED


@function
def graphdims_get(comm: MpiComm) -> tuple[int, int]:
    graph = _topology(comm, GraphTopology)
    return len(graph.ends), len(graph.edges)


@function
def graph_get(comm: MpiComm, ends_room: int, edges_room: int) -> tuple[list[int], list[int]]:
    graph = _topology(comm, GraphTopology)
    return graph.ends[:ends_room], graph.edges[:edges_room]


@function
def graph_neighbors_count(comm: MpiComm, rank: int) -> int:
    return len(_topology(comm, GraphTopology).sources(comm.peer(rank)))


@function
def graph_neighbors(comm: MpiComm, rank: int, room: int) -> list[int]:
    return _topology(comm, GraphTopology).sources(comm.peer(rank))[:room]


def _edges(comm: MpiComm, count: int, ranks: Ints, weights: Address) -> list[tuple[int, int]]:
    values = (c_int * count).from_address(weights) if count and weights != UNWEIGHTED else [1] * count
    return list(zip(map(comm.peer, ranks[:count]), values, strict=True))


@function
def dist_graph_create_adjacent(
    comm: MpiComm,
    indegree: int,
    sources: Ints,
    source_weights: Address,
    outdegree: int,
    targets: Ints,
    target_weights: Address,
    info: Ignored,
    reorder: bool,
) -> MpiComm | None:
    edges = _edges(comm, indegree, sources, source_weights), _edges(comm, outdegree, targets, target_weights)
    topology = DistributedTopology(*edges, weighted=source_weights != UNWEIGHTED)
    return _with_topology(comm, _first_ranks(comm, comm.size), topology)


@function
def dist_graph_create(
    comm: MpiComm,
    count: int,
    sources: Ints,
    degrees: Ints,
    targets: Ints,
    weights: Address,
    info: Ignored,
    reorder: bool,
) -> MpiComm | None:
    members = _first_ranks(comm, comm.size)
    starts = [comm.peer(sources[n]) for n in range(count) for _ in range(degrees[n])]
    told: list[list[int]] = [[] for _ in members]  # any rank may name any edge, so tell both of its ends
    for source, (target, weight) in zip(starts, _edges(comm, len(starts), targets, weights), strict=True):
        for end in {source, target}:
            told[end] += (source, target, weight)
    news = comm.group.all_to_all(
        np.concatenate(told).astype(np.int32), counts=list(map(len, told)), wait=False
    )
    edges = np.concatenate(result_of(comm, news)).reshape(-1, 3).tolist()
    incoming = [(source, weight) for source, target, weight in edges if target == comm.rank]
    outgoing = [(target, weight) for source, target, weight in edges if source == comm.rank]
    return _with_topology(comm, members, DistributedTopology(incoming, outgoing, weights != UNWEIGHTED))


@function
def dist_graph_neighbors_count(comm: MpiComm) -> tuple[int, int, bool]:
    graph = _topology(comm, DistributedTopology)
    return len(graph.incoming), len(graph.outgoing), graph.weighted


@function
def dist_graph_neighbors(
    comm: MpiComm,
    sources_room: int,
    sources: Ints,
    source_weights: Address,
    targets_room: int,
    targets: Ints,
    target_weights: Address,
) -> None:
    graph = _topology(comm, DistributedTopology)
    for edges, ranks, weights in (
        (graph.incoming[:sources_room], sources, source_weights),
        (graph.outgoing[:targets_room], targets, target_weights),
    ):
        for n, (rank, weight) in enumerate(edges):
            ranks[n] = rank
            if graph.weighted and weights != UNWEIGHTED:
                (c_int * len(edges)).from_address(weights)[n] = weight
