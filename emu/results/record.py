"""The fields that every kind of row has."""

from dataclasses import dataclass
from typing import Any

from emu.results.parts import Activity, Amount, Expectation, Failure, FaultReport, LinkLoads, Range, Whole
from emu.results.stored import Stored, about, in_memory


@dataclass
class Record(Stored):
    """One point of a scenario, and what came of it. A field that was not measured is None."""

    label: str = about("The row's name: its case's label, or else its algorithm or its script.", "")
    point: dict[str, Any] = about("The keys that were swept, with their values in this row.", dict)
    nodes: Whole | None = about("The number of nodes.")
    ranks: Whole | None = about("The number of ranks on all nodes together.")
    library: str | None = about("The library whose costs the row pays. `none` is the hardware as written.")
    transport: str | None = about("The kind of network, such as `infiniband`.")
    seed: int | None = about("The seed of everything that is random.")
    clock: str | None = about("`virtual` if the times were computed, or `wall` if they were measured.")
    status: str = about("`ok`, `expected_failure`, `wrong`, `unmet` or `failed`.", "ok")
    error: Failure | None = about("Why the row failed, and which rank is to blame.")
    warnings: list[str] = about("What you should know before you trust the row.", list)
    time_s: Amount | None = about("From the common start until the last rank has finished.")
    range_s: Range | None = about("The least and the most time to expect on the real machine, 9 times in 10.")
    dilation: Amount | None = about("On the wall clock: how many times slower than the cluster the host ran.")
    host_bound: bool | None = about("True if the host fell behind, so that the time is not the cluster's.")
    faults: list[FaultReport] = about("The scenario's faults. One that never fired has no time.", list)
    expectations: list[Expectation] = about("The `[expect]` keys: `met`, `unmet` or `unchecked`.", list)
    links: LinkLoads | None = about("The 128 busiest links, each as [from, to, utilisation].", long=True)
    activity: Activity | None = about("A coarse timeline, made only with `--html` or `--trace`.", long=True)
    timelines: list[Any] = in_memory(list)  # the timer's account of each call, if a report asks for it

    def __getitem__(self, name: str) -> Any:
        """A field by its name."""
        return vars(self)[name]

    @property
    def exit_status(self) -> int:
        if self.status == "failed":
            kind = self.error["kind"] if self.error else None
            return 2 if kind in ("bad_input", "too_large") else 1 if kind == "wrong_algorithm" else 3
        return 1 if self.status in ("wrong", "unmet") else 0
