"""The row of a user's program."""

from collections.abc import Mapping
from dataclasses import Field, dataclass
from typing import Any, Self

from emu.errors import EmuError
from emu.results.parts import Amount, Signed, SiteTime, Whole
from emu.results.record import Record
from emu.results.stored import Stored, about, in_memory


@dataclass
class RankReport(Stored):
    """One rank of a job."""

    rank: Whole = about("The rank's number.", 0)
    node: Whole = about("Its node's number.", 0)
    exit_code: int | None = about("Its exit code, or minus the number of the signal that ended it.")
    ended_by: str = about("`self`, `fault`, or `emu` if it had to be stopped after `run.grace`.", "emu")
    stdout: str = about("What it printed.", "")
    stderr: str = about("What it printed to standard error.", "")
    traceback: str | None = about("The traceback, if it raised an exception.")
    time_s: Amount | None = about("When it finished.")
    compute_s: Signed | None = about("Its time in the program's own code.")
    communication_s: Signed | None = about("Its time in calls that all ranks had entered.")
    waiting_s: Signed | None = about("Its time in calls that another rank had yet to enter.")
    peak_memory_bytes: Whole | None = about(
        "In a GPU script: the most that its GPU held, with torch's cache."
    )
    value: Any = in_memory()  # what its function returned


@dataclass
class Job(Record):
    """A function or a script that ran once in each rank.

    In Python `ranks` lists their reports. The JSON has that list as `per_rank`, and `ranks` is their number.
    """

    ranks: list[RankReport] = about("A report from each rank.", list, long=True)  # type: ignore[assignment]
    algorithm: str = about("The algorithm of its all-reduces.", "")
    wire: str | None = about("The format in which their values travel between nodes.")
    predicted_s: Amount | None = about("The computed time. On the virtual clock it equals `time_s`.")
    compute_s: Signed | None = about("The mean over all ranks of the time in the program's own code.")
    communication_s: Signed | None = about("The mean time in calls that all ranks had entered.")
    waiting_s: Signed | None = about("The mean time in calls that another rank had yet to enter.")
    step_time_s: Amount | None = about("In a GPU script: the time of its optimizer's last step.")
    step_times_s: list[Amount] = about(
        "The time of each such step. The first has the set-up.", list, long=True
    )
    peak_memory_bytes: Whole | None = about("In a GPU script: the most that a GPU held, with torch's cache.")
    peak_allocated_bytes: Whole | None = about("The same for its tensors alone, which is what must fit.")
    symmetry: str | None = about("In a prediction: which ranks were traced, and stood for the others.")
    calls: Whole = about("The number of calls that the program made.", 0)
    network_bytes: Whole = about("The bytes of payload that the whole job sent between nodes.", 0)
    network_messages: Whole = about("The messages that the whole job sent between nodes.", 0)
    host_s: Amount | None = about("This host's own time for the job.")
    correct: bool | None = about("With `run.verify`: whether every call gave the right values.")
    restarts: Whole = about("How often all ranks were started again, under `run.max_restarts`.", 0)
    profile: list[SiteTime] = about(
        "The time by line of the program, costliest first. `compute_s` is what led up to the line's call.",
        list,
        long=True,
    )
    spans: list[tuple[int, float, float]] = in_memory(list)  # (rank, start, end) of each stretch of compute
    call_spans: list[tuple[int, str, float, float]] = in_memory(list)  # of calls that have no timeline
    exception: EmuError | None = in_memory()

    def check(self) -> None:
        """Raise what the job failed with, if it did."""
        if self.exception:
            raise self.exception

    @classmethod
    def stored_fields(cls) -> dict[str, Field[Any]]:
        own = super().stored_fields()
        return own | {"ranks": Record.stored_fields()["ranks"], "per_rank": own["ranks"]}

    def get(self, name: str) -> Any:
        return len(self.ranks) if name == "ranks" else super().get("ranks" if name == "per_rank" else name)

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> Self:
        rest = {name: value for name, value in table.items() if name != "per_rank"}
        return super().from_dict(rest | {"ranks": list(map(RankReport.from_dict, table.get("per_rank", ())))})
