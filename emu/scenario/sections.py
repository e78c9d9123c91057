"""The tables that a scenario may have."""

from __future__ import annotations

from importlib import import_module

from emu.scenario.fields import Section

# Imported on demand: most scenarios have no use for the last ones.
SECTIONS = {
    "cluster": "emu.scenario.cluster:ClusterSettings",
    "allreduce": "emu.scenario.allreduce:AllreduceSettings",
    "run": "emu.scenario.run:RunSettings",
    "expect": "emu.scenario.expect:ExpectSettings",
    "train": "emu.scenario.train:TrainSettings",
    "calibration": "emu.scenario.calibration:CalibrationSettings",
}
ALWAYS = ("cluster", "allreduce", "run")
TABLES = (*SECTIONS, "sweep", "cases", "faults")


def section(name: str) -> type[Section]:
    module, _, attribute = SECTIONS[name].partition(":")
    return getattr(import_module(module), attribute)
