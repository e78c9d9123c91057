"""`range_s` for the rows of a machine that has a library."""

from __future__ import annotations

from emu.results import Record, Result, Training
from emu.software.libraries import NONE
from emu.software.ranges import PRICE_SPREAD, Spent, likely


def spent_on(critical_path: dict[str, float]) -> Spent:
    """Without the time that faults took, which is as the scenario says."""
    return Spent(
        critical_path["latency_s"] + critical_path["overhead_s"],
        critical_path["link_s"] + critical_path["shared_link_s"],
        critical_path["node_s"],
    )


def range_of_call(result: Result) -> list[float] | None:
    if result.library in (None, NONE) or not result.critical_path:
        return None
    low, high = _likely(result, spent_on(result.critical_path), result.lower_bound_s or 0.0)
    lost = result.critical_path["fault_s"]
    return [low + lost, high + lost]


def range_of_program(row: Record, on_gpus: bool) -> list[float] | None:
    """What its communication went on is not kept, so that gets the widest range. Waiting goes as compute."""
    seconds, talking = getattr(row, "predicted_s", None), getattr(row, "communication_s", None)
    if row.library in (None, NONE) or seconds is None or talking is None:
        return None
    talking = min(max(talking, 0.0), seconds)
    ends = [
        _likely(row, spent) for spent in (Spent(talking, 0, 0), Spent(0, talking, 0), Spent(0, 0, talking))
    ]
    priced = on_gpus and (isinstance(row, Training) or getattr(row, "peak_memory_bytes", None) is not None)
    least, most = ((seconds - talking) * factor for factor in (PRICE_SPREAD if priced else (1, 1)))
    return [least + min(low for low, _ in ends), most + max(high for _, high in ends)]


def _likely(row: Record, spent: Spent, bound: float = 0.0) -> list[float]:
    assert row.library and row.transport
    rooted = isinstance(row, Result) and row.root is not None
    return likely(spent, row.library, row.transport, row.nodes or 1, rooted, bound)
