"""Rings in chunks overlap their transfers with their reductions, and a bare ring says when that would pay."""

import pytest

import emu
from tests.algorithms.plans import plan

GPUS = {
    "nodes": 8,
    "latency": "1 us",
    "bandwidth": "450 GB/s",
    "core_bandwidth": "450 GB/s",
    "memory_bandwidth": "3 TB/s",
}
AUTO = {"name": "ring", "chunks": "auto"}


def predict(collective, algorithm, size, cluster):
    (run,) = emu.predict({"cluster": cluster, collective: {"algorithm": algorithm, "size": size}})
    return run


@pytest.mark.parametrize(
    ("collective", "size"), [("allreduce", "1 GiB"), ("reduce_scatter", "1 GiB"), ("all_gather", "16 MiB")]
)
def test_auto_is_suggested_where_it_helps(collective, size):
    cluster = GPUS | {"message_overhead": "0.1 us"}
    bare, cut = (predict(collective, algorithm, size, cluster) for algorithm in ("ring", AUTO))
    assert bare.parameters == {} and 'chunks = "auto"' in bare.explanation
    assert cut.parameters["chunks"] > 1 and cut.time_s < 0.9 * bare.time_s
    assert "chunks" not in cut.explanation


@pytest.mark.parametrize(("size", "cluster"), [("1 KiB", GPUS), ("64 MiB", {"nodes": 4, "latency": "1 us"})])
def test_it_is_not_suggested_where_it_would_not_help(size, cluster):
    bare, cut = (predict("all_gather", algorithm, size, cluster) for algorithm in ("ring", AUTO))
    assert "chunks" not in bare.explanation
    assert (cut.parameters["chunks"], cut.time_s) == (1, bare.time_s)


@pytest.mark.parametrize("count", [0, 6, 7, 28, 31])
def test_chunks_in_bulk_record_what_a_plain_loop_does(count):
    def relay(world, data, root, *, bulk):
        spare = world.scratch(len(data))
        for chunk in world.chunks(data, 7) if bulk else data.chunks(7):
            lane = world.lane()
            if world.rank == root:
                lane.send(chunk, 1)
            else:
                lane.receive(spare[chunk.start :][: len(chunk)], root)
                lane.copy(chunk, spare[chunk.start :][: len(chunk)])

    looped, tiled = (
        plan({"name": relay, "bulk": bulk}, [1, 1], count, collective="broadcast").schedule
        for bulk in (False, True)
    )
    for column in ("kind", "lane", "peer", "count", "buffer", "start", "source", "source_start"):
        assert getattr(looped, column).tolist() == getattr(tiled, column).tolist()


@pytest.mark.parametrize("collective", ["all_gather", "reduce_scatter"])
@pytest.mark.parametrize("algorithm", [{"name": "ring", "chunks": 4}, {"name": "nccl", "algorithm": "ring"}])
def test_equal_blocks_fold_exactly_though_their_chunks_differ(collective, algorithm, monkeypatch):
    monkeypatch.setattr("emu.planning.choosing._FOLDED_ROW", 0)
    call = {"algorithm": algorithm, "count": 32 * 100_003}
    tables = {"cluster": {"preset": "dgx_h100", "nodes": 4}, collective: call}
    folded, whole = emu.predict(tables | {"sweep": {"run.symmetry": ["auto", "off"]}})
    assert folded.symmetry == "folded: 1 of 4 nodes timed"
    assert folded.time_s == pytest.approx(whole.time_s, rel=1e-9)
