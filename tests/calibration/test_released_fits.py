"""Scenarios that earlier releases calibrated have their software inside their figures."""

import json
import tomllib

import pytest

import emu
from tests.calibration.released.record import ASKED, HERE

PREDICTED = {
    name: runs for path in HERE.glob("*.json") for name, runs in json.loads(path.read_text()).items()
}


def is_changed(run):
    return any("changed after the fit" in warning for warning in run.warnings)


@pytest.mark.parametrize("name", sorted(PREDICTED))
def test_it_stays_inside_the_ranges_that_it_gave(name):
    for asked, (time, (low, high), extrapolated) in zip(ASKED, PREDICTED[name], strict=True):
        (run,) = emu.predict(HERE / name, asked)
        assert low <= run.time_s <= high, asked
        assert run.range_s[0] <= time <= run.range_s[1], asked
        assert (run.extrapolated, is_changed(run)) == (extrapolated, False)


@pytest.mark.parametrize("name", sorted(PREDICTED))
def test_a_change_of_its_machine_is_seen_and_a_stored_result_is_none(name):
    fabric = {"name": "fat_tree", "nodes_per_switch": 1, "oversubscription": 2}
    assert is_changed(emu.predict(HERE / name, {"cluster.fabric": fabric})[0])
    edited = tomllib.loads((HERE / name).read_text())
    edited["cluster"]["latency"] = "1.234 us"
    assert is_changed(emu.predict(edited)[0])
    first = emu.predict(HERE / name)
    (again,) = emu.predict(first.as_dict()["scenario"])
    assert (again.time_s, is_changed(again)) == (first[0].time_s, False)
