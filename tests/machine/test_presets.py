"""A preset is hardware and two names, in a file that a user could have written."""

from pathlib import Path

import pytest

from emu.scenario.model import Scenario
from emu.scenario.presets import PRESETS
from emu.software.stack import FIGURES

MANUAL = Path(__file__).parents[2] / "docs/reference/machines.md"


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_is_a_scenario_with_a_source_and_no_cost_of_software(name):
    preset = PRESETS[name]
    (point,) = Scenario.load(preset.path, {"nodes": 2}, "predict").points
    assert point.cluster.levels
    assert "# Source: " in preset.path.read_text("utf-8")
    assert f"`{name}`" in MANUAL.read_text("utf-8")
    assert {"library", "transport", "flops"} <= preset.values.keys()
    assert not any(key in table for key in FIGURES for table in (preset.values, *preset.values["levels"]))
    if preset.values["levels"][-1]["name"] == "gpu":
        assert "memory" in preset.values
        assert all(rate.endswith("TFLOP/s") for rate in preset.values["flops"].values())
