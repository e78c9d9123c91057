"""The row of one collective."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from emu.results.parts import Amount, BusiestLink, Figure, PlanDetails, Rival, Whole
from emu.results.record import Record
from emu.results.stored import about, in_memory

if TYPE_CHECKING:
    import numpy as np


@dataclass
class Result(Record):
    """One collective, called once in each iteration. `time_s` is the median of the iterations."""

    algorithm: str = about("The algorithm's name, without its parameters.", "")
    parameters: dict[str, Any] = about("Its parameters, after tuning. `auto` adds `chosen`.", dict)
    size_bytes: Whole | None = about("The size of the whole vector, as nccl-tests counts it.")
    count: Whole | None = about("The number of elements in that vector.")
    op: str | None = about("How elements are combined, such as `sum`.")
    dtype: str | None = about("The number format of the tensors.")
    wire: str | None = about("The format in which values travel between nodes.")
    accumulate: str | None = about("The format in which partial results are kept.")
    precision: dict[str, Any] | None = about("All settings of precision, in one table.")
    times_s: list[Amount] | None = about("The time of each iteration.")
    predicted_s: Amount | None = about("The computed time. On the virtual clock it equals `time_s`.")
    lower_bound_s: Amount | None = about("No algorithm could be faster than this. It leaves out latency.")
    extrapolated: bool | None = about("True if the row lies outside what the calibration measured.")
    measured_s: Amount | None = about("Under `diagnose`: the time in the log. `time_s` is the expected one.")
    algbw_GBps: Amount | None = about("The size divided by the time.")
    busbw_GBps: Amount | None = about("The bus bandwidth, as nccl-tests defines it for this collective.")
    network_bytes: Whole | None = about("The bytes of payload that one call sends between nodes.")
    network_messages: Whole | None = about("The messages that one call sends between nodes.")
    operations: Whole | None = about("The number of operations in the schedule.")
    correct: bool | None = about("Whether the outputs are right. Under `check`: whether it is proved.")
    ranks_identical: bool | None = about("Whether ranks that should end with the same bits do.")
    max_abs_error: Figure | None = about("The largest difference between an element and its exact value.")
    relative_error: Figure | None = about("The L2 norm of those differences, over that of the exact result.")
    error_bound: Figure | None = about("The largest difference that rounding could explain.")
    bias: Figure | None = about("The mean of the differences, with their signs.")
    overflowed: Whole | None = about("The elements at which a value left its format's range.")
    flushed: Whole | None = about("The elements at which a value was rounded to zero.")
    host_s: Amount | None = about("This host's own time for one call, without start-up and verification.")
    critical_path: dict[str, Amount] | None = about("`predicted_s`, split by what the time was spent on.")
    limited_by: str | None = about("The kind of resource that holds the call up most.")
    explanation: str | None = about("A few sentences on what limits the call.")
    busiest_link: BusiestLink | None = about("The link that was in use for the largest share of the time.")
    plan: PlanDetails | None = about("What the algorithm planned, such as its trees.", long=True)
    collective: str = about("Which collective was called.", "allreduce")
    root: Whole | None = about("The root rank, if the collective has one.")
    symmetry: str | None = about("Whether equal nodes were folded into one, or every rank was timed.")
    errors_sampled: Whole | None = about("If the errors are estimates: from how many elements.")
    doubled: dict[str, Amount] | None = about(
        "For each key that holds the call back, the time with that rate doubled or that delay halved."
    )
    rivals: list[Rival] | None = about("Under `tune`: all that competed, fastest first, with the winner.")
    tie: bool | None = about("Under `tune`: true if the winner's lead is too small to trust.")
    outputs: "list[np.ndarray] | None" = in_memory()

    def set_times(self, times: list[float], bus_factor: float | None = None) -> None:
        """The iterations' times, and what follows from their median. No factor means an all-reduce's."""
        ordered = sorted(times)
        self.times_s = times
        self.time_s = (ordered[(len(times) - 1) // 2] + ordered[len(times) // 2]) / 2
        if self.time_s and self.ranks and self.size_bytes is not None:
            self.algbw_GBps = self.size_bytes / self.time_s / 1e9
            factor = 2 * (self.ranks - 1) / self.ranks if bus_factor is None else bus_factor
            self.busbw_GBps = self.algbw_GBps * factor
