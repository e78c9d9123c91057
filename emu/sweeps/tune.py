"""One point of `emu tune`, from its contest to its row."""

from __future__ import annotations

from math import inf

from emu.errors import ScenarioError
from emu.numerics.formats import WIRE_FORMATS, is_float
from emu.numerics.precision import Precision
from emu.planning.choosing import context_for
from emu.planning.predict import new_result, predict
from emu.planning.tuning import ErrorLimit, tune
from emu.results import Result
from emu.scenario.call_spec import CallSpec
from emu.scenario.model import Point
from emu.search.contest import BUDGET
from emu.search.registry import Algorithm
from emu.sweeps.entrants import LIBRARIES, entrants_for, nccls_own_choices
from emu.timing.conditions import Conditions


def tuned_result(
    point: Point, spec: CallSpec, conditions: Conditions, budget: int | None, keep: bool
) -> Result:
    """What `emu predict` gives for the winner, with its rivals."""
    entrants = [Algorithm.of(each, point.collective) for each in point.variant.tables["tune"]["algorithm"]]
    most = point.expect.max_relative_error
    limit = (
        ErrorLimit(most, point.call.source) if most is not None and hasattr(point.call, "source") else None
    )
    precisions, lacking = _precisions(point, spec) if limit else [spec.precision], list[str]()
    if library := point.variant.tables["tune"].get("library"):
        _check_plain(LIBRARIES[library], point, spec)
        context, assumed = context_for(spec, conditions), point.variant.tables["tune"]["assumed"]
        entrants, lacking = entrants_for(library, context, entrants, assumed)
        precisions = [spec.precision]
    tuned = tune(spec, conditions, entrants, precisions, limit, budget or BUDGET)

    winner = tuned.ranking[0]
    result = new_result(conditions.machine, winner.spec, point.run.seed, "virtual")
    predict(result, winner.spec, conditions, point.run, keep, most_advised=200_000)
    if winner.errors:
        winner.errors.describe(result)
    result.label, result.rivals = winner.label, tuned.rivals
    result.warnings += lacking + tuned.warnings
    calibration = point.others.get("calibration")
    margin = tuned.margin
    if library == "nccl":
        result.plan = {"own_choices": nccls_own_choices(context)}
    if library:  # all its entrants have one name, and each is another algorithm to its user
        result.rivals = [rival | {"algorithm": rival["label"]} for rival in tuned.rivals]
        margin = tuned.ranking[1].seconds / winner.seconds - 1 if tuned.ranking[1:] else inf
    result.tie = margin <= (calibration.spread if calibration else 1e-9)
    return result


def _check_plain(library: str, point: Point, spec: CallSpec) -> None:
    """A tuning file must not be based on calls that its library cannot make, or does not tell apart."""
    precision = spec.precision
    if precision.recodes or precision.accumulate != precision.dtype or point.variant.tables["tune"]["wire"]:
        raise ScenarioError(
            f"{library} sends and sums values in their own type: leave out wire and accumulate"
        )
    if spec.goal.counts is not None:
        raise ScenarioError(f"{library}'s tuning file cannot choose by counts that differ by rank")


def _precisions(point: Point, spec: CallSpec) -> list[Precision]:
    """Of the wire formats that were listed; or else the tensors' own, and each that is narrower."""

    def on(wire: object) -> Precision:
        return point.tables.changed(point.collective, {"wire": wire})[point.collective].precision(own.dtype)

    own, listed = spec.precision, point.variant.tables["tune"]["wire"]
    if listed:
        return [on(wire) for wire in listed]
    found = [own]
    for wire in WIRE_FORMATS if is_float(own.dtype) else ():
        try:
            precision = on(wire)
        except ScenarioError:  # it cannot carry this type or operation
            continue
        if precision.wire_bytes(spec.goal.count) < own.wire_bytes(spec.goal.count):
            found.append(precision)
    return found
