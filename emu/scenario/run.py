"""The `[run]` table."""

from collections.abc import Mapping
from functools import partial
from math import isfinite
from typing import Annotated, Any, Literal

from pydantic import WithJsonSchema

from emu.common.names import plain
from emu.common.units import parse_size
from emu.errors import ScenarioError
from emu.scenario.fields import Count, Field, Index, Moment, Name, Section, Time, reader

_SIZE = WithJsonSchema({"type": ["string", "integer"], "title": "size"})


def _dilation(value: Any) -> Any:
    if isinstance(value, str) and plain(value) == "auto":
        return "auto"
    if isinstance(value, bool) or not isinstance(value, int | float) or not (isfinite(value) and value >= 1):
        raise ScenarioError(f'must be "auto" or a number from 1 up, not {value!r}')
    return float(value)


class RunSettings(Section):
    """How to run and time it."""

    clock: Annotated[Literal["wall", "virtual"], Name] = Field(
        "wall",
        description="`wall` paces the sockets and measures; `virtual` asks the timer. "
        "For a program the default is `virtual`, unless `dilation` is a number.",
    )
    dilation: Annotated[Literal["auto"] | float, reader(_dilation)] = Field(
        "auto", description="How many times slower than the cluster the wall clock runs. 1 is real time."
    )
    iterations: Count = Field(3, le=100_000, description="Timed repeats. A warm-up is not paced.")
    steps: Count = Field(
        3,
        le=1000,
        description="`emu predict` ends a script after so many steps of its optimizer, and reports the last.",
    )
    seed: Index = Field(0, lt=2**63, description="For data, stochastic rounding, jitter and planners.")
    timeout: Time = Field("60 s", description="Host time without any progress, after which the run fails.")
    compute: Annotated[Literal["measured", "none"], Name] = Field(
        "measured", description="What users' code between calls costs: its CPU time, or nothing."
    )
    grace: Time = Field("5 s", description="Host time for users' code to end by itself after a failure.")
    symmetry: Annotated[Literal["auto", "off"], Name] = Field(
        "auto",
        description="`auto` lets a prediction time one node for all that are alike. `off` times every rank.",
    )
    verify: bool = Field(
        False,
        description="Check the values of every call of a program against a replay, as `emu run` always does.",
    )
    eager_limit: Annotated[int, reader(partial(parse_size, zero=True)), _SIZE] | None = Field(
        None,
        description="A program's sends of more bytes than this wait for their receive. "
        "It also replaces the library's own limits in the search for mistakes. "
        "Default: 64 KiB for MPI, and none for others.",
    )
    strict: bool = Field(
        False, description="Also fail on the mistakes in a program that its real library lets pass."
    )
    max_restarts: Index = Field(
        0, le=1000, description="How often all ranks of a program start again after one of them has failed."
    )
    race_window: Moment = Field(
        "0 s",
        description="Messages that arrive within this time of each other may reach a receive from any "
        "source in either order. The seed decides.",
    )

    @property
    def program_clock(self) -> str:
        """A host cannot keep pace with a program's small calls, so only who asks gets the wall clock."""
        return self.clock if "clock" in self.model_fields_set or self.dilation != "auto" else "virtual"

    @classmethod
    def filled(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        """The clock's default depends on what is run, so it is left unsaid."""
        return {key: value for key, value in super().filled(raw).items() if key != "clock" or key in raw}
