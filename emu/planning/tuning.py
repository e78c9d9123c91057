"""`emu tune` at one point: the fastest algorithm, parameters and wire format, and their rivals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import NamedTuple

from emu.errors import ScenarioError
from emu.numerics.precision import Precision
from emu.planning.choosing import context_for, make_plan
from emu.planning.rounding import SampledErrors, sample_errors
from emu.results.parts import Rival
from emu.scenario.call_spec import CallSpec
from emu.search.contest import compete
from emu.search.registry import Algorithm
from emu.timing.conditions import Conditions

_SAMPLE_TERMS = 2**20
_SAMPLING_MARGIN = 1.1  # an error from a sample may be this far below a real run's
_OUT_OF_REACH = 30  # no choice of algorithm makes a wire format this many times more precise


class Contender(NamedTuple):
    seconds: float
    spec: CallSpec  # with its algorithm's choice settled
    label: str
    errors: SampledErrors | None = None


class ErrorLimit(NamedTuple):
    most: float  # of the relative error
    source: str | Path  # of the inputs


@dataclass
class Tuned:
    ranking: list[Contender]  # fastest first
    warnings: list[str]

    @property
    def rivals(self) -> list[Rival]:
        timed = (each for each in self.ranking if each.seconds < inf)
        return [Rival(label=c.label, time_s=c.seconds, algorithm=c.spec.algorithm.name) for c in timed]

    @property
    def margin(self) -> float:
        """The share by which the best other algorithm is slower than the winner."""
        winner = self.ranking[0]
        others = (c.seconds for c in self.ranking if c.spec.algorithm.name != winner.spec.algorithm.name)
        return next(others, inf) / winner.seconds - 1 if winner.seconds else 0.0


def tune(
    spec: CallSpec,
    conditions: Conditions,
    entrants: Sequence[Algorithm],
    precisions: Sequence[Precision],
    limit: ErrorLimit | None,
    budget: int,
) -> Tuned:
    """With a `limit`, only what is precise enough is ranked; if nothing is, the most precise alone."""
    ranking, imprecise, warnings = list[Contender](), list[Contender](), dict[str, None]()
    for precision in precisions:
        asked = replace(spec, precision=precision)
        if limit and ranking and _out_of_reach(asked, conditions, entrants[0], limit):
            continue
        standings = compete(context_for(asked, conditions), entrants, budget, places=2)  # with the runner-up
        warnings |= dict.fromkeys(standings.warnings(f"To widen it, add --budget {10 * budget}."))
        enough = 0
        for seconds, algorithm, choice in standings.ranking:
            label = algorithm.label + (f" on {precision.wire.name}" if len(precisions) > 1 else "")
            contender = Contender(seconds, replace(asked, algorithm=algorithm.settled(choice)), label)
            if limit:
                contender = contender._replace(errors=_errors(contender.spec, conditions, limit))
            if limit and _error(contender.errors) * _SAMPLING_MARGIN > limit.most:
                imprecise.append(contender)
                continue
            ranking.append(contender)
            if limit and (enough := enough + 1) == 3:  # an error costs more to work out than a time
                break
    if not ranking:
        ranking = [min(imprecise, key=lambda contender: (_error(contender.errors), contender.seconds))]
        warnings["nothing is safely within expect.max_relative_error, so this is the most precise choice"] = (
            None
        )
    return Tuned(sorted(ranking, key=lambda contender: contender.seconds), list(warnings))


def _errors(spec: CallSpec, conditions: Conditions, limit: ErrorLimit) -> SampledErrors:
    plan = make_plan(spec, conditions, proved=False, folds=True)
    return sample_errors(plan, limit.source, conditions.seed, _SAMPLE_TERMS)


def _error(errors: SampledErrors | None) -> float:
    return inf if not errors or errors.overflows or errors.relative_error is None else errors.relative_error


def _out_of_reach(spec: CallSpec, conditions: Conditions, entrant: Algorithm, limit: ErrorLimit) -> bool:
    """Judged by one algorithm, so that a hopeless format costs no search."""
    probe = Algorithm.of(spec.collective.default, spec.collective.name) if entrant.name == "auto" else entrant
    try:
        error = _error(_errors(replace(spec, algorithm=probe), conditions, limit))
    except ScenarioError:
        return False
    return _OUT_OF_REACH * limit.most < error < inf
