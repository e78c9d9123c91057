"""Regions and signatures, against the plain way to work them out."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from emu.mistakes.regions import Region, Regions
from emu.mistakes.terms import Run, clash

RUNS = st.lists(st.tuples(st.integers(0, 60), st.integers(1, 8)), min_size=1, max_size=5)
SIGNATURES = st.lists(
    st.tuples(st.sampled_from(["int64", "float64"]), st.integers(1, 3)), min_size=1, max_size=4
)


def region(runs):
    return Region.of_runs(*np.array(runs).T)


def addresses(runs):
    return {start + offset for start, length in runs for offset in range(length)}


@given(st.lists(RUNS, max_size=6), RUNS)
def test_regions_have_their_addresses_in_common(others, runs):
    regions = Regions()
    keys = [regions.add(region(other), at) for at, other in enumerate(others)]
    for key in keys[:1]:
        regions.remove(key)
    found = {
        at: addresses((start, stop - start) for start, stop in common.as_runs().T)
        for at, common in regions.overlapping(region(runs))
    }
    shared = {at: addresses(other) & addresses(runs) for at, other in enumerate(others) if at}
    assert found == {at: common for at, common in shared.items() if common}


@given(SIGNATURES, SIGNATURES, st.integers(0, 40))
def test_signatures_clash_where_their_numbers_differ(one, other, count):
    numbers = [([name for name, times in runs for _ in range(times)] * 40)[:count] for runs in (one, other)]
    signatures = [tuple(Run(name, 8, 8 * times) for name, times in runs) for runs in (one, other)]
    assert bool(clash(*signatures, 8 * count)) == (numbers[0] != numbers[1])
