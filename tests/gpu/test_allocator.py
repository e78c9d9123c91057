from hypothesis import given
from hypothesis import strategies as st

from emu.gpu.allocator import Cache

MIB = 2**20


def test_freed_memory_serves_smaller_tensors_of_its_stream_alone():
    cache = Cache(None)
    cache.freed.append(cache.take(100 * MIB, stream=0))
    halves = [cache.take(50 * MIB, stream=0) for _ in range(2)]
    assert cache.reserved == 100 * MIB
    cache.freed += halves
    cache.freed.append(cache.take(100 * MIB, stream=0))
    assert cache.reserved == 100 * MIB
    cache.take(30 * MIB, stream=1), cache.take(2 * MIB, stream=1), cache.take(512, stream=0)
    assert cache.reserved == (100 + 30 + 20 + 2) * MIB


def test_the_cache_makes_room_before_it_passes_the_limit():
    cache = Cache(150 * MIB)
    cache.freed.append(cache.take(100 * MIB, stream=0))
    cache.take(120 * MIB, stream=0)
    assert cache.peak == 120 * MIB


@given(st.lists(st.tuples(st.integers(1, 60_000), st.booleans()), max_size=40))
def test_blocks_never_overlap_and_all_memory_comes_back(requests):
    cache, held = Cache(None), []
    for units, frees_one in requests:
        held.append(block := cache.take(512 * units, stream=0))
        assert block.size >= 512 * units
        assert all(
            o.address + o.size <= block.address or block.address + block.size <= o.address for o in held[:-1]
        )
        if frees_one:
            cache.freed.append(held.pop(units % len(held)))
    cache.freed += held
    cache.empty()
    assert cache.reserved == 0
