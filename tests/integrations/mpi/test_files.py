"""MPI-IO."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.integrations.mpi.datatype import placed, resized
from emu.integrations.mpi.file import View
from emu.integrations.mpi.predefined import BYTE
from tests.integrations.mpi.ranks import fails, in_ranks


@given(st.sets(st.integers(0, 11), min_size=1), st.integers(0, 9), st.integers(0, 30), st.integers(0, 30))
def test_a_view_shows_the_bytes_that_its_tiles_cover(covered, start, first, nbytes):
    view = View(start, BYTE, resized(placed(BYTE, sorted(covered), 1), 0, 12))
    shown = [start + 12 * tile + byte for tile in range(60) for byte in sorted(covered)]
    runs = view.runs(first, nbytes)
    assert [at + n for at, length in runs for n in range(length)] == shown[first : first + nbytes]
    assert view.items_before(first) == sum(byte < first for byte in shown)


@in_ranks
def test_ranks_write_their_columns_of_one_array(MPI, world, tmp_path):
    path, whole = str(tmp_path / "array"), np.arange(30.0).reshape(3, 10)
    own, status = whole[:, 2 * world.rank :][:, :2].copy(), MPI.Status()
    file = MPI.File.Open(world, path, MPI.MODE_CREATE | MPI.MODE_EXCL | MPI.MODE_RDWR)
    columns = MPI.DOUBLE.Create_subarray([3, 10], [3, 2], [0, 2 * world.rank]).Commit()
    file.Set_view(16, MPI.DOUBLE, columns, "external32")
    file.Iwrite(own[:1]).Wait()
    file.Write_all_begin(own[1:])
    file.Write_all_end(own[1:])
    assert (np.fromfile(path, ">f8", offset=16) == whole.ravel()).all()
    file.Seek(-2, MPI.SEEK_END)
    file.Read_all(got := np.zeros(4), status)
    assert got.tolist() == [*own[2], 0, 0] and status.Get_count(MPI.DOUBLE) == 2
    file.Close()


@in_ranks
def test_the_shared_position_moves_in_the_order_of_emulated_time(MPI, world, tmp_path):
    file = MPI.File.Open(world, str(tmp_path / "log"), MPI.MODE_CREATE | MPI.MODE_WRONLY)
    emu.world().compute((world.size - world.rank) * 1e-3)
    file.Write_shared(b"%d" % world.rank)
    file.Write_ordered(b"abcde"[world.rank :][:1] * world.rank)
    file.Close()
    assert (tmp_path / "log").read_text() == "43210bccdddeeee"


@in_ranks
def test_a_failure_reaches_every_rank_with_its_class(MPI, world, tmp_path):
    with fails(MPI, MPI.ERR_NO_SUCH_FILE, "absent"):
        MPI.File.Open(world, str(tmp_path / "absent"))
    file = MPI.File.Open(world, __file__)
    with fails(MPI, MPI.ERR_READ_ONLY):
        file.Write_all(b"x")
    file.Close()


@in_ranks
def test_a_view_that_overlaps_itself_is_refused_for_writing(MPI, world, tmp_path):
    twice = MPI.INT.Create_indexed([3, 1], [0, 1]).Commit()
    file = MPI.File.Open(world, str(tmp_path / "data"), MPI.MODE_CREATE | MPI.MODE_RDWR)
    with fails(MPI, MPI.ERR_IO, "the filetype overlaps itself"):
        file.Set_view(0, MPI.INT, twice)
    file.Close()
