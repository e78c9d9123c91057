"""The GPUs that a node file can name.

`gpu_models.csv` has the makers' data sheets, with dense TFLOP/s, and the device numbers of pci-ids.ucw.cz.
An MI250X is one of its two dies. The first model of an architecture stands for those that are not listed.
An xGMI link has the rate that RCCL expects of it, which is about three quarters of its data sheet's.
"""

from __future__ import annotations

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_FORMATS = ("float64", "float32_ieee", "float32", "bfloat16", "float16", "float8")
_VENDORS = {"sm": "0x10de", "gfx": "0x1002"}


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    devices: list[str]
    architecture: str  # as sm90 or gfx942
    gigatransfers: float  # of its PCIe
    board: str  # what usually joins them: a `switch`, a `mesh`, a `rack`'s switch, or nothing for a `card`
    links: int
    link_rate: float  # GB/s each way, of one link
    memory_gib: int
    memory_rate: float
    flops: dict[str, str]

    @property
    def family(self) -> str:
        return "gfx" if self.architecture.startswith("gfx") else "sm"

    @property
    def generation(self) -> int:
        return _generation(self.architecture)

    @property
    def switch_reduces(self) -> bool:
        """NVSwitch can add from Hopper on."""
        return self.family == "sm" and self.generation >= 90


@cache
def models() -> list[Model]:
    rows = csv.DictReader(Path(__file__).with_suffix(".csv").read_text("utf-8").splitlines())
    return [
        Model(
            row["name"],
            row["devices"].split(),
            row["architecture"],
            float(row["pcie"]),
            row["board"],
            int(row["links"]),
            float(row["link_GBps"]),
            int(row["memory_GiB"]),
            float(row["memory_GBps"]),
            {format: f"{row[format]} TFLOP/s" for format in _FORMATS if row[format]},
        )
        for row in rows
    ]


def named(name: str) -> Model:
    return next(model for model in models() if model.name == name)


def of_device(vendor: str | None, device: str) -> Model | None:
    number = device.lower().removeprefix("0x")
    found = (
        model for model in models() if number in model.devices and vendor in (None, _VENDORS[model.family])
    )
    return next(found, None)


def of_architecture(architecture: str) -> Model:
    """The usual model of that architecture, or else of the latest one before it."""
    kin = [model for model in models() if architecture.startswith(model.family)]
    earlier = [model for model in kin if model.generation <= _generation(architecture)]
    return max(earlier, key=lambda model: model.generation, default=kin[0])


def _generation(architecture: str) -> int:
    if architecture.startswith("gfx"):
        return int(architecture.removeprefix("gfx"), 16)
    return int(architecture.removeprefix("sm"))
