"""Derived datatypes, against the standard's own definition: a list of numbers, each with its offset."""

import ctypes
import itertools
import mmap
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emu.integrations.mpi.buffers import TypedBuffer
from emu.integrations.mpi.chapters import datatypes
from emu.integrations.mpi.handles import settle_known_handles
from emu.integrations.mpi.predefined import PREDEFINED
from tests.integrations.mpi.ranks import fails, in_ranks

settle_known_handles(lambda symbol: 0)  # as in a rank, for the types that are made in this process


class TypeMap(NamedTuple):
    numbers: list  # (offset, size)
    marks: list  # bounds that were set by hand, as (lower, upper)
    bounds: tuple

    @property
    def extent(self):
        return self.bounds[1] - self.bounds[0]


def laid_out(items, padded=False):
    """From (offset, type map) pairs."""
    numbers = [(at + offset, size) for at, old in items for offset, size in old.numbers]
    marks = [(at + lower, at + upper) for at, old in items for lower, upper in old.marks]
    spans = marks or [(at + old.bounds[0], at + old.bounds[1]) for at, old in items]
    lower, upper = min(span[0] for span in spans), max(span[1] for span in spans)
    padding = (lower - upper) % max(size for _, size in numbers) if padded and not marks else 0
    return TypeMap(numbers, marks, (lower, upper + padding))


@st.composite
def types(draw, depth=3):
    """A datatype with its type map."""
    way = draw(st.sampled_from(["basic", "vector", "indexed", "struct", "resized"][: 5 if depth else 1]))
    if way == "basic":
        basic = PREDEFINED[draw(st.sampled_from(["BYTE", "SHORT", "DOUBLE"]))]
        return basic, TypeMap([(0, basic.size)], [], (0, basic.size))
    old, old_map = draw(types(depth - 1))
    places, sizes = st.integers(-9, 9), st.integers(1, 3)
    if way == "resized":
        lower, extent = draw(places), draw(st.integers(0, 40))
        bounds = (lower, lower + extent)
        return datatypes.type_create_resized(old, lower, extent), TypeMap(old_map.numbers, [bounds], bounds)
    count = draw(sizes)
    starts, lengths = [draw(places) for _ in range(count)], [draw(sizes) for _ in range(count)]
    if way == "struct":
        olds = [(old, old_map), *(draw(types(depth - 1)) for _ in starts[1:])]
        blocks = zip(starts, lengths, olds, strict=True)
        items = [
            (8 * start + n * each.extent, each) for start, length, (_, each) in blocks for n in range(length)
        ]
        new = datatypes.type_create_struct(
            count, lengths, [8 * at for at in starts], [each.give() for each, _ in olds]
        )
        return new, laid_out(items, padded=True)
    if way == "vector":
        new = datatypes.type_vector(count, lengths[0], starts[0], old)
        starts, lengths = [n * starts[0] for n in range(count)], lengths[:1] * count
    else:
        new = datatypes.type_indexed(count, lengths, starts, old)
    blocks = zip(starts, lengths, strict=True)
    return new, laid_out(
        [((start + n) * old_map.extent, old_map) for start, length in blocks for n in range(length)]
    )


@given(types(), st.integers(1, 3), st.floats(0, 1))
def test_a_type_covers_the_bytes_of_its_type_map(pair, count, share):
    datatype, expected = pair
    assert (datatype.lower, datatype.upper) == expected.bounds
    numbers = [
        (n * expected.extent + offset, size) for n in range(count) for offset, size in expected.numbers
    ]
    places = np.array([offset + byte for offset, size in numbers for byte in range(size)])
    memory = np.random.default_rng(0).integers(1, 256, np.ptp(places) + 1, np.uint8)
    buffer, places = (
        TypedBuffer(memory.ctypes.data - int(places.min()), count, datatype),
        places - places.min(),
    )
    assert (buffer.read() == memory[places]).all()

    came = round(share * len(numbers))  # a message may be shorter than its buffer
    nbytes = sum(size for _, size in numbers[:came])
    assert datatype.numbers_in(nbytes) == came
    if len(set(places)) == len(places):  # else it is not allowed to receive
        buffer.write(np.zeros(nbytes, np.uint8))
        assert np.flatnonzero(memory == 0).tolist() == sorted(places[:nbytes])


@in_ranks
def test_parts_of_arrays_are_what_numpy_slices(MPI, world):
    def picked(array, datatype):
        got = np.zeros(datatype.size // 8)
        MPI.COMM_SELF.Sendrecv([array, 1, datatype.Commit()], 0, 0, got)
        assert datatype.extent == array.nbytes
        return got

    for order, flag in ("C", MPI.ORDER_C), ("F", MPI.ORDER_FORTRAN):
        array = np.arange(3 * 700 * 4.0).reshape((3, 700, 4), order=order)
        for start, stop in ((1, 2, 1), (3, 9, 3)), ((0, 0, 0), (3, 600, 4)):  # short runs, and long ones
            part = MPI.DOUBLE.Create_subarray(array.shape, np.subtract(stop, start), start, flag)
            assert (picked(array, part) == array[tuple(map(slice, start, stop))].ravel(order)).all()
        array = np.arange(35.0).reshape((5, 7), order=order)
        ways, blocks = [MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_CYCLIC], [MPI.DISTRIBUTE_DFLT_DARG, 2]
        for rank, (rows, columns) in enumerate(
            itertools.product([[0, 1, 2], [3, 4]], [[0, 1, 4, 5], [2, 3, 6]])
        ):
            part = MPI.DOUBLE.Create_darray(4, rank, array.shape, ways, blocks, [2, 2], flag)
            assert (picked(array, part) == array[np.ix_(rows, columns)].ravel(order)).all()
    with fails(MPI, MPI.ERR_ARG):
        MPI.INT.Create_subarray([4], [3], [2])


@in_ranks
def test_records_travel_and_pack(MPI, world):
    import pickle

    from mpi4py.util.dtlib import from_numpy_dtype, to_numpy_dtype

    dtype = np.dtype([("flag", "i1"), ("where", "f8", (2,)), ("id", "i4")], align=True)
    records = np.array([(1, (0.5, 2), 3), (4, (5, 6), 7)], dtype)
    record = pickle.loads(pickle.dumps(from_numpy_dtype(dtype).Commit()))  # rebuilt from its contents
    assert (record.size, record.extent, to_numpy_dtype(record).itemsize) == (21, 32, 32)
    world.Bcast([got := records.copy() if world.rank == 0 else np.zeros(2, dtype), record])
    assert (got == records).all()

    packed = bytearray(record.Pack_size(2, world))
    assert (
        record.Pack(records, packed, 0, world)
        == record.Unpack(packed, 0, got := np.zeros(2, dtype), world)
        == 42
    )
    assert (got == records).all()
    with fails(MPI, MPI.ERR_TRUNCATE):
        record.Pack(records, packed, 1, world)
    record.Pack_external("external32", records, packed, 0)
    assert packed == records.astype([("flag", "i1"), ("where", ">f8", (2,)), ("id", ">i4")]).tobytes()
    record.Unpack_external("external32", packed, 0, got := np.zeros(2, dtype))
    assert (got == records).all()

    apart = [np.array([1.5]), bytearray(b"xy")]
    both = MPI.Datatype.Create_struct(
        [1, 2], list(map(MPI.Get_address, apart)), [MPI.DOUBLE, MPI.BYTE]
    ).Commit()
    MPI.COMM_SELF.Sendrecv([MPI.BOTTOM, 1, both], 0, 0, [got := bytearray(10), MPI.PACKED])
    assert got == apart[0].tobytes() + b"xy"


@pytest.mark.parametrize("count", [4, 5])
@in_ranks
def test_a_short_message_touches_nothing_beyond_its_own_bytes(MPI, world, count):
    pages = mmap.mmap(-1, 8 * mmap.PAGESIZE)
    values = np.frombuffer(pages, float)
    assert not ctypes.CDLL(None).mprotect(
        ctypes.c_void_p(values.ctypes.data + mmap.PAGESIZE), 7 * mmap.PAGESIZE, 0
    )
    pair = MPI.DOUBLE.Create_vector(2, 1, 2).Commit()
    MPI.COMM_SELF.Sendrecv(np.arange(1.0, count + 1), 0, recvbuf=[values, 1000, pair], source=0)
    assert values[:9].tolist() == [1, 0, 2, 3, 0, 4, 5 if count == 5 else 0, 0, 0]
