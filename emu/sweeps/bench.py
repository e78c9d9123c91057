"""Takes each point of a scenario through the sizes, types, operations and roots of `emu bench`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from emu.common.units import show_size
from emu.errors import CapacityError, ScenarioError
from emu.machine.build import build
from emu.numerics.formats import TENSOR_FORMATS
from emu.reports.cells import show
from emu.reports.text import nccl_table
from emu.results import Result, Runs
from emu.runtime.parent.capacity import check_tensors
from emu.scenario.document import Document, assign
from emu.scenario.model import Point, Scenario
from emu.scenario.sweep import MAX_POINTS, Variant
from emu.sweeps.points import Prepared, Task, Worker


@dataclass(frozen=True)
class Bench:
    sizes: list[int]
    types: list[str]  # none: the scenario's
    ops: list[str]
    every_root: bool
    checks: int
    flags: str  # for the header
    notes: list[str]
    keep_timelines: bool

    def filled(self, scenario: Scenario) -> Document:
        """A scenario with which `emu run` covers the same rows."""
        filled = scenario.filled()
        filled.pop("expect", None)
        for point in {point.collective: point for point in scenario.points}.values():
            collective, ranks = point.call.collective, build(point.cluster).layout.ranks
            item = max(TENSOR_FORMATS[dtype].itemsize for dtype in self._types(point))
            sizes = dict.fromkeys(
                item * nccl_table.elements(collective, size, item, ranks) for size in self.sizes
            )
            lists = {
                "size": list(filter(None, sizes)),
                "dtype": self.types,
                "op": self.ops * collective.reduces,
                "root": list(range(ranks)) * (self.every_root and collective.rooted),
            }
            for key in filter(lists.get, lists):
                assign(filled, f"{collective.name}.{key}", lists[key])
        return filled

    def tables(self, scenario: Scenario, results: Runs) -> Iterator[str]:
        """Fill in `results`, and yield each piece of the output as soon as it is known."""
        keep = self.keep_timelines
        with Worker(Task("run", keep)) as ranks, Worker(Task("predict", keep)) as timer:
            rows = len(self.sizes) * sum(len(self._kinds(timer, point)) for point in scenario.points)
            if rows > MAX_POINTS:
                raise CapacityError(f"the benchmark has {rows:,} rows, and the limit is {MAX_POINTS:,}")
            tables = [self._rows(timer, point) for point in scenario.points]  # bad input shows before any row
            headings = {table[0].machine.heading() for table, _ in tables}
            results.heading = headings.pop() if len(headings) == 1 else ""
            for point, (table, refused) in zip(scenario.points, tables, strict=True):
                wanted = self.checks or point.run.clock == "wall"
                misfits = {row: why for row, each in enumerate(table) if wanted and (why := _misfit(each))}
                yield self._header(point, table, refused, misfits)
                done = []
                for row, prepared in enumerate(table):
                    run = self._measure(ranks, timer, prepared) if wanted and row not in misfits else None
                    if run and run.error and run.error["kind"] == CapacityError.kind:
                        yield nccl_table.comment(f"The next row is only predicted: {run.error['message']}")
                        run = None
                    results.append(run := run or _work(timer, prepared))
                    if run.error:
                        yield nccl_table.comment(
                            f"Test failure at {run.size_bytes} bytes: {run.error['message']}"
                        )
                        break
                    if run.host_bound:
                        yield nccl_table.comment(
                            "The next row is host_bound: this host fell behind, so its time is too long."
                        )
                    done.append(run)
                    yield nccl_table.row(run, bool(self.checks))
                else:
                    yield nccl_table.footer(done, bool(self.checks))

    def _types(self, point: Point) -> list[str]:
        return self.types or [point.call.dtype]

    def _kinds(self, timer: Worker, point: Point) -> list[dict[str, Any]]:
        """Each combination of type, operation and root that goes through all the sizes."""
        collective, axes = point.call.collective, dict[str, Sequence[Any]](dtype=self._types(point))
        if collective.reduces:
            axes["op"] = self.ops or [point.call.op]
        if collective.rooted and self.every_root:
            axes["root"] = range(timer.machine(point.cluster).layout.ranks)
        return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]

    def _rows(self, timer: Worker, point: Point) -> tuple[list[Prepared], list[str]]:
        """The rows of one table; and, of `all` types or operations, why some pairs are left out."""
        rows, refused = list[Prepared](), []
        name, ranks = point.collective, timer.machine(point.cluster).layout.ranks
        for kind in self._kinds(timer, point):
            item = TENSOR_FORMATS[kind["dtype"]].itemsize
            counts = [nccl_table.elements(point.call.collective, size, item, ranks) for size in self.sizes]
            settings = {f"{name}.{key}": value for key, value in kind.items()}
            try:
                rows += [timer.prepare(_changed(point, settings, {f"{name}.count": n})) for n in counts]
            except ScenarioError as error:
                refused.append((" of ".join(kind[key] for key in ("op", "dtype") if key in kind), error))
        if not rows:
            raise refused[0][1]
        return rows, [f"Left out: {what}. {error}" for what, error in refused]

    def _measure(self, ranks: Worker, timer: Worker, prepared: Prepared) -> Result:
        point = prepared.point
        if point.run.clock == "wall" or not prepared.conditions().steady:
            iterations = max(point.run.iterations, self.checks)
        else:  # every iteration would take the same time, so only the checked ones need to move data
            iterations = self.checks
        return _work(ranks, timer.prepare(_changed(point, {"run.iterations": iterations}, {})))

    def _header(
        self, point: Point, table: list[Prepared], refused: list[str], misfits: dict[int, str]
    ) -> str:
        if point.run.clock == "wall":
            notes = ["Times are measured on paced sockets (wall clock). No hardware network was used."]
        elif self.checks:
            notes = ["Times are computed (virtual clock). Real processes move real tensors for the check."]
        else:
            notes = ["Times are computed (virtual clock). With -c 0, no data moves and nothing is checked."]
        notes.append("There is one run for each size: out-of-place and in-place both show it.")
        notes += ["#wrong is 1 if any element is wrong."] if self.checks else []
        notes += [f"{key} = {show(value)}" for key, value in point.variant.swept.items()]
        if (wire := point.call.wire) is not None:
            notes.append(f"Messages travel as {show(wire)}.")
        if getattr(point.call, "skew", None):
            notes.append("The blocks are uneven, as the scenario's skew says. The count is their mean.")
        if self.ops and not point.call.collective.reduces:
            notes.append("-o changes nothing: this collective does not reduce.")
        if point.expect.model_fields_set:
            notes.append("The scenario's [expect] is unchecked: it is meant for its own sizes.")
        if misfits:
            spec, why = table[min(misfits)].spec, misfits[min(misfits)]
            size = show_size(spec.goal.count * spec.precision.item_bytes)
            notes.append(f"Sizes from {size} on do not fit this host: {why.partition('. ')[0]}.")
            notes.append("Their times are only predicted, and their #wrong is N/A.")
        machine = table[0].machine
        notes += refused + self.notes
        return nccl_table.header(
            point.collective, point.call.algorithm.name, machine.heading(), self.flags, machine.layout, notes
        )


def _changed(point: Point, settings: dict[str, Any], swept: dict[str, Any]) -> Point:
    tables = {name: table for name, table in point.variant.tables.items() if name not in ("expect", "train")}
    for key, value in (settings | swept).items():
        assign(tables, key, value)
    return Point.of(Variant(tables, point.variant.swept | swept, point.variant.label))


def _misfit(prepared: Prepared) -> str:
    try:
        check_tensors(prepared.machine.layout, prepared.spec.goal.elements, prepared.spec.precision)
    except CapacityError as error:
        return str(error)
    return ""


def _work(worker: Worker, prepared: Prepared) -> Result:
    run = worker.work(prepared)
    assert isinstance(run, Result)
    return run
