"""The `[expect]` table, and how a run is held against it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from emu.common.units import show_time
from emu.results.parts import Expectation
from emu.scenario.fields import Field, Index, Name, Section, Time

Failure = Literal[
    "rank_failed", "timeout", "deadlock", "mismatch", "mistake", "wrong_result", "wrong_algorithm"
]

# Each limit, and the result field that it bounds.
_LIMITS = {
    "max_time": "time_s",
    "min_time": "time_s",
    "max_relative_error": "relative_error",
    "max_abs_error": "max_abs_error",
    "min_accuracy": "accuracy",
}


class ExpectSettings(Section):
    """What every run must come to. One that does not is exit 1."""

    max_time: Time | None = Field(None, description="The most that `time_s` may be.")
    min_time: Time | None = Field(None, description="The least that `time_s` may be.")
    max_relative_error: float | None = Field(
        None, ge=0, allow_inf_nan=False, description="The most that `relative_error` may be."
    )
    max_abs_error: float | None = Field(
        None, ge=0, allow_inf_nan=False, description="The most that `max_abs_error` may be."
    )
    min_accuracy: float | None = Field(None, ge=0, le=1, description="In training: the least test accuracy.")
    failure: Annotated[Failure, Name] | None = Field(
        None, description="The failure that the run should end in. `rank_failed` covers `timeout`."
    )
    failed_rank: Index | None = Field(None, description="The rank that the failure should name.")

    def judge(self, run: Mapping[str, Any], ran: bool) -> list[Expectation]:
        """One entry for each key that is set: `met`, `unmet`, or `unchecked` where nothing was measured."""
        error, outcomes = run.get("error") or {}, list[Expectation]()
        for key, expected in self.model_dump(exclude_none=True).items():
            met: bool | None
            if key in _LIMITS:
                actual = run.get(_LIMITS[key])
                within = actual is not None and (
                    actual <= expected if key[:3] == "max" else actual >= expected
                )
                met = None if actual is None else within
            elif key == "failure":
                actual = error.get("kind") or ("wrong_result" if is_wrong(run) else None)
                met = actual == expected or (actual, expected) == ("timeout", "rank_failed")
            else:
                actual = error.get("rank")
                met = actual == expected
            if key not in _LIMITS and not ran and not error:
                met = None
            status: Any = "unchecked" if met is None else "met" if met else "unmet"
            outcomes.append({"key": key, "expected": expected, "actual": actual, "status": status})
        return outcomes


def is_wrong(run: Mapping[str, Any]) -> bool:
    return run.get("correct") is False or bool(run.get("diverged"))


def describe(outcome: Mapping[str, Any]) -> str:
    key, expected, actual = outcome["key"], outcome["expected"], outcome["actual"]
    show = show_time if key.endswith("_time") else lambda value: f"{value:.6g}" if key in _LIMITS else value
    if outcome["status"] == "unchecked":
        return f"expect.{key} = {show(expected)} is unchecked: this run did not measure it"
    got = "none" if actual is None else show(actual)
    return f"expect.{key} = {show(expected)} is {outcome['status']}: got {got}"
