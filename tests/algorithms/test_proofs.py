"""Every algorithm is proved on awkward shapes, and an interpreter agrees."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emu.schedule.recorder import COLUMNS
from emu.search.fmcc_tuner import shapes
from tests.algorithms.plans import BUILT_IN, plan
from tests.checker.interpreter import sums_right

LAYOUTS = [[1], [5], [1] * 7, [1, 2], [7, 8], [3, 3, 3]]


@pytest.mark.parametrize("sizes", LAYOUTS, ids=str)
@pytest.mark.parametrize("name", BUILT_IN)
def test_awkward_shapes_are_proved(name, sizes):
    for count in (0, 2, 101):
        assert plan(name, sizes, count).proof.same_order_everywhere


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_subgroup_with_a_lossy_wire_is_proved(name):
    planned = plan(name, [3, 2, 4], 50, ranks=[1, 2, 5, 6, 8], wire="int8_block")
    assert planned.schedule.layout.sizes == (2, 3)
    assert planned.proof.same_order_everywhere


@st.composite
def algorithms(draw, sizes, nested=False):
    ranks, leaders = sum(sizes), st.integers(1, min(sizes))
    between = st.just("ring") if nested else algorithms([1] * len(sizes), nested=True)
    fmcc = {
        "shape": st.sampled_from(shapes(len(sizes))).map(list),
        "radix": st.integers(2, 5),
        "slice_size": st.integers(4, 100),
        "slices_per_chunk": st.integers(1, 7),
        "leaders": leaders,
        "window": st.integers(1, 3),
        **dict.fromkeys(("rotate", "move_root", "overlap"), st.booleans()),
    }
    name, parameters = draw(
        st.sampled_from(
            [
                *[("fmcc_rt", fmcc)] * 4,
                ("binomial_tree", {"root": st.integers(0, ranks - 1), "radix": st.integers(2, 5)}),
                ("double_binary_tree", {"segments": st.integers(1, 5)}),
                ("parameter_server", {"servers": st.integers(1, ranks)}),
                ("hierarchical", {"between": between}),
                ("multi_lane", {"between": between}),
                ("dpml", {"between": between, "leaders": leaders}),
                *((name, {}) for name in ("ring", "recursive_doubling", "rabenseifner", "direct")),
            ]
        )
    )
    return {"name": name, **draw(st.fixed_dictionaries(parameters))}


@settings(derandomize=True, deadline=None, max_examples=120)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=8), st.integers(0, 60), st.data())
def test_any_shape_and_parameters_sum_right(sizes, count, data):
    planned = plan(data.draw(algorithms(sizes)), sizes, count)
    assert planned.proof.same_order_everywhere
    assert sums_right(planned.schedule, [count], planned.proof.snapshot)


@pytest.mark.parametrize(
    "algorithm",
    [
        *({"name": name} for name in BUILT_IN),
        {"name": "multi_lane", "between": "fmcc_rt"},
        {"name": "dpml", "between": "auto"},
    ],
    ids=lambda table: "-".join(table.values()),
)
def test_reported_parameters_repeat_the_schedule(algorithm):
    first = plan(algorithm, [2, 3], 30_001)
    parameters = json.loads(json.dumps(first.choice.parameters))
    assert parameters == first.choice.parameters
    # On another network, a tuner that was still free to choose would choose differently.
    again = plan(algorithm | parameters, [2, 3], 30_001, cluster={"message_overhead": "1 ms"})
    assert again.choice.parameters == parameters
    assert all(np.array_equal(getattr(first.schedule, c), getattr(again.schedule, c)) for c in COLUMNS)
