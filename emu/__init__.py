"""Emulate an SMP cluster on one machine. What this module exports is public; the rest may change.

PYTEST_DONT_REWRITE, or pytest would warn under `emu exec -m pytest` that this is imported already.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from emu.errors import (
    CallTimeoutError,
    CapacityError,
    CheckError,
    DeadlockError,
    EmuError,
    MismatchError,
    MistakeError,
    RankFailedError,
    RankTimeoutError,
    ScenarioError,
)
from emu.version import VERSION as __version__

if TYPE_CHECKING:
    from emu.api import check, predict, run, train, tune
    from emu.calibration.calibrate import calibrate
    from emu.cluster import Cluster
    from emu.diagnosis.diagnose import diagnose
    from emu.integrations.assertions import assert_correct
    from emu.reports.results import Results
    from emu.results import Job, Result
    from emu.runtime.rank.comm import ANY, Comm, Handle, Status
    from emu.runtime.rank.host import world
    from emu.schedule.group import Group
    from emu.schedule.phases import all_gather, broadcast, fold, reduce, reduce_scatter
    from emu.schedule.views import Blocks, View

# Loaded on first use, so that `import emu` costs nothing.
_HOMES = {
    "emu.schedule.group": ("Group",),
    "emu.schedule.phases": ("all_gather", "broadcast", "fold", "reduce", "reduce_scatter"),
    "emu.schedule.views": ("Blocks", "View"),
    "emu.api": ("check", "predict", "run", "train", "tune"),
    "emu.calibration.calibrate": ("calibrate",),
    "emu.cluster": ("Cluster",),
    "emu.diagnosis.diagnose": ("diagnose",),
    "emu.integrations.assertions": ("assert_correct",),
    "emu.reports.results": ("Results",),
    "emu.results": ("Job", "Result"),
    "emu.runtime.rank.comm": ("ANY", "Comm", "Handle", "Status"),
    "emu.runtime.rank.host": ("world",),
}

__all__ = [
    "ANY",
    "Blocks",
    "CallTimeoutError",
    "CapacityError",
    "CheckError",
    "Cluster",
    "Comm",
    "DeadlockError",
    "EmuError",
    "Group",
    "Handle",
    "Job",
    "MismatchError",
    "MistakeError",
    "RankFailedError",
    "RankTimeoutError",
    "Result",
    "Results",
    "ScenarioError",
    "Status",
    "View",
    "__version__",
    "all_gather",
    "assert_correct",
    "broadcast",
    "calibrate",
    "check",
    "diagnose",
    "fold",
    "predict",
    "reduce",
    "reduce_scatter",
    "run",
    "train",
    "tune",
    "world",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            from emu.common.collector import without_collector

            with without_collector():  # imports make many objects, and no garbage
                return getattr(import_module(module), name)
    raise AttributeError(f"module 'emu' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
