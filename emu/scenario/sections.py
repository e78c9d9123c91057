"""The tables that a scenario may have."""

from __future__ import annotations

from importlib import import_module

from emu.scenario.collectives import table_of
from emu.scenario.fields import Section
from emu.schedule.collectives import COLLECTIVES

# Imported on demand: most scenarios have no use for the last ones.
_OTHERS = {
    "cluster": "emu.scenario.cluster:ClusterSettings",
    "run": "emu.scenario.run:RunSettings",
    "expect": "emu.scenario.expect:ExpectSettings",
    "train": "emu.scenario.train:TrainSettings",
    "calibration": "emu.scenario.calibration:CalibrationSettings",
}
SECTIONS = ("cluster", *COLLECTIVES, *list(_OTHERS)[1:])
TABLES = (*SECTIONS, "sweep", "cases", "faults")


def section(name: str) -> type[Section]:
    if name in COLLECTIVES:
        return table_of(name)
    module, _, attribute = _OTHERS[name].partition(":")
    return getattr(import_module(module), attribute)
