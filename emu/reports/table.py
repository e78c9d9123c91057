"""The table that a command prints."""

from __future__ import annotations

from typing import Any

from emu.units import show_size, show_time


def print_table(stored: dict[str, Any], heading: str) -> None:
    print(heading)
    for run in stored["runs"]:
        times = [
            show_time(run[key]) if run.get(key) is not None else "-" for key in ("time_s", "predicted_s")
        ]
        print(run["label"], show_size(run.get("size_bytes") or 0), *times, run.get("dilation"), run["status"])
