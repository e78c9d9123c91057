"""Says where the ranks of each row sat, from its file and from --nodes and --ranks-per-node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from emu.calibration.readers.measurements import Measurement
from emu.errors import ScenarioError


def placed_rows(
    rows: list[Measurement], nodes_given: Sequence[int], each_given: Sequence[int], notes: list[str]
) -> list[Measurement]:
    """The rows with their nodes, their ranks per node, and the size of the whole vector."""
    nodes = _supplied(rows, "nodes", nodes_given)
    ranks_per_node = _supplied(rows, "ranks_per_node", each_given)
    launched = {
        row.source: row.launched for row in sorted(rows, key=lambda row: row.launched or 0) if row.launched
    }
    placed: list[Measurement] = []
    assumed: dict[str, None] = {}
    for row in rows:
        count, each = row.nodes or nodes.get(row.source), row.ranks_per_node or ranks_per_node.get(row.source)
        if row.ranks and (count or each):
            ranks = launched.get(row.source, row.ranks) if row.launched else row.ranks
            count, each = count or ranks // (each or 1), each or ranks // (count or 1)
            if count * each != ranks:
                raise ScenarioError(
                    f"{row.source}: its columns are those of {ranks} ranks, "
                    "which --nodes and --ranks-per-node do not make."
                )
            if row.ranks < ranks:
                notes.append(
                    f"Assumed that the smaller tables of {row.source} filled one node after another."
                )
                count, each = max(1, row.ranks // each), min(each, row.ranks)
                if count * each != row.ranks:
                    notes.append(
                        f"Left out the table of {row.ranks} ranks, which fill their nodes unequally."
                    )
                    continue
        if not count:
            raise ScenarioError(
                f"{row.source} does not say how many nodes ran. Add --nodes and --ranks-per-node, "
                "as --nodes 2 --ranks-per-node 8."
            )
        if not each:
            assumed[row.source] = None
        placed.append(replace(row.among(count * (each or 1)), nodes=count, ranks_per_node=each or 1))
    if assumed:
        notes.append(f"Assumed one rank per node for {', '.join(assumed)}. If not, add --ranks-per-node.")
    together = [row for row in placed if (row.nodes, row.ranks_per_node) != (1, 1)]
    if rows and not together:
        raise ScenarioError(
            "every row is of one rank alone, which reduces nothing. Measure two ranks or more."
        )
    if len(together) < len(placed):
        notes.append("Left out the rows of one rank alone.")
    return together


def _supplied(rows: list[Measurement], key: str, values: Sequence[int]) -> dict[str, int]:
    """A flag's value for each file that lacks it."""
    flag = "--" + key.replace("_", "-")
    lacking = list(dict.fromkeys(row.source for row in rows if getattr(row, key) is None))
    if not values or not rows:
        return {}
    if not lacking:
        if other := next((row for row in rows if getattr(row, key) not in values), None):
            raise ScenarioError(
                f"{flag} supplies what a log lacks, but {other.source} says {getattr(other, key)}. "
                "Leave it out; to predict for another cluster, use --set with emu predict."
            )
        return {}
    if len(values) not in (1, len(lacking)):
        raise ScenarioError(f"give {flag} once, or once for each of {', '.join(lacking)}, in that order")
    return dict(zip(lacking, list(values) * len(lacking), strict=False))
