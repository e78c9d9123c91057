"""The fit has no pricing of its own: what it reads off a critical path must be what the timer does."""

import numpy as np
import pytest

from emu.calibration.fit.description import Description
from emu.calibration.fit.figures import Figures
from emu.calibration.fit.timings import Call, Timing
from emu.calibration.fit.trial import Trial
from emu.calibration.fit.trials import THOROUGH, Trials

SOCKETS = [{"name": "socket", "count": 2, "link_bandwidth": "5 GB/s", "memory_bandwidth": "90 GB/s"}]
MACHINES = {
    "plain": ({"cluster": {}}, "rabenseifner", 2),
    "sockets": ({"cluster": {"levels": SOCKETS, "bandwidth": "50 Gbit/s"}}, "mpich", 4),
    "gpus": ("dgx_h100", "nccl", 8),
}


def trials_on(machine, algorithm, each, sizes, effort=THOROUGH):
    call = Call("allreduce", algorithm)
    rows = [Timing(nodes, each, size, 1.0, "", "slowest", call) for nodes in (1, 2) for size in sizes]
    trial = Trial.first(Figures(Description.of(machine), rows))
    return trial, Trials(rows, trial, lambda _: None, effort)


@pytest.mark.parametrize("name", MACHINES)
def test_each_figure_changes_the_priced_paths_as_it_changes_the_timers_figure(name):
    first, trials = trials_on(*MACHINES[name], [256, 2**24])
    prices, before = trials.prices, trials.time(first)
    for figure in {figure.name: figure for figure in first.figures.every}.values():
        worse = figure.start * (0.8 if figure.name.endswith(("bandwidth", "share")) else 1.25)
        if figure.low < figure.high:
            trial = first.changed(figure.name, worse)
            assert prices.times(trial.values) == pytest.approx(trials.time(trial), rel=0.04), figure.name
    assert trials.time(first.changed("network_share", 0.1))[-1] > 1.3 * before[-1]


def test_the_slopes_are_those_of_the_times():
    first, trials = trials_on(*MACHINES["sockets"], [256, 2**14, 2**22])
    values = first.values * np.exp(np.random.default_rng(0).uniform(0, 0.5, len(first.values)))
    steps = values * np.exp(1e-6 * np.eye(len(values)))
    found = np.log([trials.prices.times(step) for step in steps] / trials.prices.times(values)).T / 1e-6
    assert trials.prices.slopes(values) == pytest.approx(found, abs=1e-4)


@pytest.mark.parametrize("name", MACHINES)
def test_rows_between_timed_ones_are_estimated_closely(name):
    sizes = [2**power for power in range(6, 27)]
    (first, few), (_, every) = (trials_on(*MACHINES[name], sizes, effort) for effort in (0, THOROUGH))
    assert every.timed.all() and few.timed.mean() < 0.7
    errors = np.abs(few.time(first) / every.time(first) - 1)[~few.timed]
    assert np.median(errors) < 0.1 and errors.max() < 0.4
