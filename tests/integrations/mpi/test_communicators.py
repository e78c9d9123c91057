"""Groups, communicators, their attributes, and topologies."""

import numpy as np
import pytest

from emu.integrations.mpi.chapters import dimensions
from tests.integrations.mpi.ranks import fails, in_ranks


def members(group, world):
    return group.Translate_ranks(None, world.group)


@in_ranks
def test_groups_are_ordered_sets(MPI, world):
    odd, high = world.group.Range_incl([(3, 0, -2)]), world.group.Excl([0, 1])
    assert members(MPI.Group.Union(odd, high), world) == [3, 1, 2, 4]
    assert members(MPI.Group.Intersection(high, odd), world) == [3]
    assert members(MPI.Group.Difference(high, odd), world) == [2, 4]
    assert odd.rank == {3: 0, 1: 1}.get(world.rank, MPI.UNDEFINED)
    assert [odd.Compare(world.group.Incl(ranks)) for ranks in ([3, 1], [1, 3], [1])] == [
        MPI.IDENT,
        MPI.SIMILAR,
        MPI.UNEQUAL,
    ]
    assert world.group.Incl([]) == MPI.GROUP_EMPTY
    for ranks in [1, 1], [5]:
        with fails(MPI, MPI.ERR_RANK):
            world.group.Incl(ranks)


@in_ranks
def test_new_communicators_have_the_members_asked_for(MPI, world):
    rank = world.rank
    assert world.Split(rank % 2, -rank).allgather(rank) == [[4, 2, 0], [3, 1]][rank % 2]
    assert bool(world.Split(MPI.UNDEFINED if rank else 0)) == (rank == 0)
    node = world.Split_type(MPI.COMM_TYPE_SHARED)
    assert node.allgather(MPI.Get_processor_name()) == (["node0"] * 3 if rank < 3 else ["node1"] * 2)
    group = world.group.Incl([4, 1])
    for make in world.Create, world.Create_group, MPI.Intracomm.Create_from_group:
        made = make(group)
        assert made.allgather(rank) == [4, 1] if rank in (1, 4) else made == MPI.COMM_NULL
    copy, request = world.Idup()
    request.Wait()
    others = world, copy, world.Split(0, -rank), node
    assert [world.Compare(other) for other in others] == [MPI.IDENT, MPI.CONGRUENT, MPI.SIMILAR, MPI.UNEQUAL]


@in_ranks
def test_each_communicator_has_its_own_messages(MPI, world):
    comms = [world, world.Dup(), world.Dup(), world.Split()]
    comms += [world.Create_group(world.group, tag) for tag in (0, 1, 1)]
    for n, comm in enumerate(comms):
        comm.send(n, (world.rank + 1) % 5)
    assert [comm.recv() for comm in reversed(comms)] == [6, 5, 4, 3, 2, 1, 0]
    stale = MPI.Intracomm(comms[1])
    comms[1].Free()
    with fails(MPI, MPI.ERR_COMM, "freed"):
        stale.Barrier()
    with fails(MPI, MPI.ERR_COMM, "predefined"):
        world.Free()


@in_ranks
def test_attributes_hints_and_error_handlers_follow_a_copy(MPI, world):
    deleted, errors = [], []
    key = MPI.Comm.Create_keyval(
        lambda comm, key, value: value + 1, lambda comm, key, value: deleted.append(value)
    )
    first = world.Dup(MPI.Info.Create({"colour": "blå"}))
    first.Set_attr(key, 1)
    first.Set_errhandler(
        MPI.Comm.Create_errhandler(lambda comm, code: errors.append(MPI.Get_error_class(code)))
    )
    with fails(MPI, MPI.ERR_RANK):
        first.Send(b"", 9)
    assert errors == [MPI.ERR_RANK] and dict(first.info.items()) == {"colour": "blå"}
    second = first.Dup()
    assert (second.Get_attr(key), world.Get_attr(key)) == (2, None)
    second.Free()
    first.Delete_attr(key)
    assert deleted == [2, 1] and world.Get_attr(MPI.TAG_UB) >= 32767 and world.name == "MPI_COMM_WORLD"


@in_ranks
def test_an_intercommunicator_joins_two_groups(MPI, world):
    odd = world.rank % 2
    side = world.Split(odd, world.rank)
    inter, others = side.Create_intercomm(0, world, 1 - odd), [[1, 3], [0, 2, 4]][odd]
    assert (inter.is_inter, inter.remote_size, members(inter.remote_group, world)) == (
        True,
        len(others),
        others,
    )
    assert inter.Dup().allgather(world.rank) == others and inter.allreduce(world.rank) == sum(others)
    root = 1 if odd else MPI.ROOT if side.rank == 1 else MPI.PROC_NULL  # rank 2 of the world
    assert inter.bcast(world.rank, root) == (2 if odd else None)
    assert inter.gather(world.rank, root) == ([1, 3] if world.rank == 2 else None)
    assert inter.scatter("ab", root) == ("ab"[side.rank] if odd else None)
    inter.Allreduce(np.array(world.rank), total := np.array(0))
    assert total == sum(others)
    if side.rank < 2:
        assert inter.sendrecv(world.rank, side.rank, status=(status := MPI.Status())) == others[side.rank]
        assert status.source == side.rank
    assert inter.Merge(high=not odd).allgather(world.rank) == [1, 3, 0, 2, 4]


@in_ranks
def test_a_grid(MPI, world):
    assert [MPI.Compute_dims(72, dims) for dims in (2, 3, [0, 2, 0])] == [[9, 8], [6, 4, 3], [6, 2, 6]]
    with fails(MPI, MPI.ERR_DIMS):
        MPI.Compute_dims(7, [2, 0])
    with fails(MPI, MPI.ERR_ARG, "6 ranks"):
        world.Create_cart([2, 3])
    grid = world.Create_cart([2, 2], periods=[False, True])
    if world.rank == 4:
        assert grid == MPI.COMM_NULL
        return
    row, column = divmod(grid.rank, 2)
    assert grid.topo == ([2, 2], [0, 1], [row, column]) and grid.Get_cart_rank([1, -1]) == 3
    assert grid.Shift(0, 1) == [(MPI.PROC_NULL, 2 + column), (column, MPI.PROC_NULL)][row]
    assert grid.Sub([True, False]).allgather(grid.rank) == [column, 2 + column]
    # Left and right are the same rank here, and what it sent to the right must come from the left.
    across, beside = grid.rank ^ 2, grid.rank ^ 1
    grid.Neighbor_alltoall(10 * grid.rank + np.arange(4), got := np.full(4, -1))
    assert got.tolist() == [
        *[(-1, 10 * across), (10 * across + 1, -1)][row],
        10 * beside + 3,
        10 * beside + 2,
    ]


@pytest.mark.parametrize("way", ["whole", "adjacent", "told by one rank"])
@in_ranks
def test_a_star(MPI, world, way):
    neighbours = [0] if world.rank else [1, 2, 3, 4]
    edges = [1, 2, 3, 4, 0, 0, 0, 0]
    if way == "whole":
        star = world.Create_graph([4, 5, 6, 7, 8], edges)
    elif way == "adjacent":
        star = world.Create_dist_graph_adjacent(neighbours, neighbours)
    else:
        told = (
            (range(5), [4, 1, 1, 1, 1], edges, range(8))
            if world.rank == 2
            else ([], [], [], MPI.WEIGHTS_EMPTY)
        )
        star = world.Create_dist_graph(*told)
        assert star.Get_dist_neighbors()[2][1] == ([3 + world.rank] if world.rank else [0, 1, 2, 3])
    assert star.inoutedges == (neighbours, neighbours)
    assert star.neighbor_allgather("x" * world.rank) == ["x" * rank for rank in neighbours]
    assert star.neighbor_alltoall([(world.rank, to) for to in neighbours]) == [
        (n, world.rank) for n in neighbours
    ]


@pytest.mark.parametrize(
    ("ranks", "of_mpich", "of_open_mpi"),  # as MPICH 4.0.2 and Open MPI 4.1.4 print them
    [(72, [9, 8], [12, 6]), (360, [10, 6, 6], [10, 6, 6]), (432, [9, 8, 6], [12, 6, 6]), (7, [7, 1], [7, 1])],
)
def test_each_library_has_its_own_grid(ranks, of_mpich, of_open_mpi):
    assert dimensions.grid_of_mpich(ranks, len(of_mpich)) == of_mpich
    assert dimensions.grid_of_open_mpi(ranks, len(of_mpich)) == of_open_mpi


@in_ranks
def test_two_groups_make_an_intercommunicator_by_themselves(MPI, world):
    sides = [world.group.Incl([0, 3]), world.group.Incl([1, 2, 4])]
    ours, theirs = sides if world.rank in (0, 3) else reversed(sides)
    between = MPI.Intercomm.Create_from_groups(ours, 0, theirs, 0)
    assert between.allgather(world.rank) == theirs.Translate_ranks()
    between.Free()
