"""The errors, warnings and unmet expectations of a result, as lines for standard error."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from emu.scenario.expect import describe


def messages(stored: dict[str, Any]) -> list[str]:
    """Each text once, with the rows that it is about."""
    runs, rows = stored["runs"], defaultdict(list)
    for number, run in enumerate(runs, 1):
        if run["error"]:
            kind = "expected failure" if run["status"] == "expected_failure" else "error"
            rows[kind, run["error"]["message"]].append(number)
        for warning in dict.fromkeys(run["warnings"]):
            rows["warning", warning].append(number)
        for outcome in run["expectations"]:
            if outcome["status"] != "met":
                rows["error" if outcome["status"] == "unmet" else "note", describe(outcome)].append(number)
    lines = []
    for (kind, text), numbers in rows.items():
        where = ""
        if len(numbers) < len(runs):
            listed = ", ".join(map(str, numbers[:6])) + ", ..." * (len(numbers) > 6)
            where = (
                f"row {listed} ({runs[numbers[0] - 1]['label']}): "
                if len(numbers) == 1
                else f"rows {listed}: "
            )
        lines.append(f"{kind}: {where}{text}")
    return lines
