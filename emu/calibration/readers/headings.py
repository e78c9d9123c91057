"""What the headings of a table of measurements mean, whichever tool or person wrote them."""

from __future__ import annotations

import re
from collections.abc import Iterable

_UNIT = r"(?:_in)?_(?P<unit>[nuµμm]?s)(?:ec)?"
_TIME = r"(?:(?:avg|mean|median)_)?(?:time|duration)|t|t_avg|p50"
# Each meaning's spellings, as plain names. Where a table has several, the earlier spelling counts.
_ANYWHERE = {
    "size": ("bytes|size_bytes", r"(?:message_|msg_)?size(?:_in)?(?:_b|_bytes|_(?P<unit>[kmg]ib))?"),
    "time": (f"time{_UNIT}", f"(?:{_TIME}){_UNIT}"),
    "latency": (f"latency{_UNIT}", f"avg_latency{_UNIT}"),
    "rate": (r"(?:bandwidth_)?(?:mbps|mb_s)",),
    "algorithm": ("algorithm", "algo"),
    "dtype": ("dtype", "datatype"),
    "op": ("op", "redop"),
    **{name: (name,) for name in ("nodes", "ranks_per_node", "ranks", "collective", "library")},
    **{name: (name,) for name in ("over_ranks", "scope", "buffer", "pairs", "algbw")},
}
# In a table of someone's own, these could mean anything.
_IN_LOGS = _ANYWHERE | {
    "time": (*_ANYWHERE["time"], _TIME),
    "dtype": ("dtype", "type"),
    "elements": ("count(?:_elements)?|elements",),
    "shape": ("description",),
    "wrong": ("wrong|error|validation|defects",),
    **{name: (f"{name}(?:_.*)?",) for name in ("cputime", "algbw", "busbw", "root", "repetitions")},
}


def meanings(names: Iterable[str], in_log: bool) -> dict[str, tuple[str, str]]:
    """For each meaning that the plain names have, its column, and the unit in that column's heading."""
    found: dict[str, tuple[str, str]] = {}
    names = list(names)
    for meaning, spellings in (_IN_LOGS if in_log or "algbw" in names else _ANYWHERE).items():
        matches = (re.fullmatch(spelling, name) for spelling in spellings for name in names)
        if match := next(filter(None, matches), None):
            found[meaning] = match[0], match.groupdict().get("unit") or ""
    return found
