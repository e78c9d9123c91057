"""What a reader makes of a node file, and the devices that it finds there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

Table = dict[str, Any]  # keys and values as a user would write them
Key = tuple[str, str]  # a level's name, or "", and a key
T = TypeVar("T")

SOCKET_LINK = "50 GB/s"  # no tool records it; this is a round, usual figure


class Remark(NamedTuple):
    text: str  # it follows the file's name
    unless: tuple[Key, ...] = ()  # the keys that settle the matter if one is set


@dataclass
class NodeFile:
    levels: list[Table] = field(default_factory=list)
    cluster: Table = field(default_factory=dict)
    assumed: list[Key] = field(default_factory=list)
    basis: str = ""  # of the assumptions, as it follows "assumed"
    remarks: list[Remark] = field(default_factory=list)

    def assume(self, table: Table, key: str, value: object) -> None:
        table[key] = value
        self.assumed.append((table.get("name", ""), key))

    def remark(self, text: str, *unless: Key) -> None:
        self.remarks.append(Remark(text, unless))


@dataclass(eq=False)
class Port:
    """The PCIe link from a device or a switch towards the CPU."""

    rate: float | None = None  # GB/s each way, if the file gives it


@dataclass(eq=False)
class Device:
    name: str
    domain: int  # the NUMA domain
    path: tuple[Port, ...]  # from the CPU down to its own link

    def shared_ports(self, other: Device) -> int:
        """How many links from the CPU down the two have in common, or -1 in different domains."""
        if self.domain != other.domain:
            return -1
        return sum(mine is theirs for mine, theirs in zip(self.path, other.path, strict=False))


def slowest(ports: Sequence[Port]) -> float | None:
    return min((port.rate for port in ports if port.rate), default=None)


def pcie_rate(gigatransfers: float, lanes: int) -> float:
    """In GB/s each way. PCIe 1 and 2 spend 2 bits in 10 on their line code, and later ones 2 in 130."""
    return gigatransfers * lanes / 8 * (8 / 10 if gigatransfers < 8 else 128 / 130)


def written(rate: float) -> str:
    return f"{rate:.3g} GB/s" if rate < 100 else f"{rate:.0f} GB/s"


def one_or_each(values: Sequence[T]) -> T | list[T]:
    return values[0] if len(set(values)) == 1 else list(values)


def some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 8 else f"{', '.join(names[:6])} and {len(names) - 6} more"
