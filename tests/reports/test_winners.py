import re

import emu
from emu.reports import comparison, winners
from emu.reports.html.page import as_html
from tests.reports.contests import tuned

KIB, MIB = 2**10, 2**20


def lines(text):
    return [re.split(r"  +", line.strip()) for line in text.splitlines()]


def test_each_point_shows_its_winner_and_how_far_behind_the_runner_up_is():
    times = {"slow": lambda *_: 3e-3, "fast": lambda *_: 2e-3, "slower": lambda *_: 9e-3}
    *_, titles, row = lines(str(tuned([KIB], times=times)))
    assert dict(zip(titles, row, strict=True)) == {
        "winner": "fast",
        "time": "2 ms",
        "runner-up": "slow",
        "runner-up is slower by": "50%",
    }
    results = tuned([KIB, MIB], times=times)
    results[1].parameters = {"chunks": 4, "order": None}
    assert "The winners' parameters:\n\n2  fast(chunks=4)\n" in str(results)


def test_neighbouring_sizes_with_one_winner_become_a_range_and_a_tie_is_no_win():
    results = tuned([256 * MIB, KIB, 4 * KIB, 16 * KIB, 64 * KIB, MIB, 64 * MIB], nodes=(64,))
    advice = lines(str(results).partition("Which algorithm to use:\n\n")[2])
    assert [row[:2] for row in advice] == [
        ["size", "winner"],
        ["1 KiB to 4 KiB", "recursive_doubling"],
        ["16 KiB to 1 MiB", "rabenseifner"],
        ["64 MiB to 256 MiB", "ring(chunks=2)"],
    ]
    close = tuned([8 * MIB, 16 * MIB], nodes=(64,))
    assert [run.algorithm for run in close] == ["rabenseifner", "ring"] and str(close).count("(a tie)") == 2
    assert lines(str(close))[-1][:2] == ["8 MiB to 16 MiB", "tie: rabenseifner or ring(chunks=2)"]


def test_equal_times_tie_and_a_lone_or_failed_search_has_no_runner_up():
    assert "(a tie)" in str(tuned([KIB], times={"a": lambda *_: 1.0, "b": lambda *_: 1.0}))
    results = tuned([KIB, MIB], times={"only": lambda *_: 1.0})
    results[1].rivals = results[1].time_s = None
    assert lines(str(results))[-2:] == [["1 KiB", "only"], ["1 MiB", "none: the search failed"]]
    assert "runner-up" not in str(results) and "Only one algorithm competed" in str(
        tuned([KIB], times={"a": max})
    )
    assert "Map of winners" in as_html(results)


def test_the_map_has_a_square_for_each_size_and_node_count():
    (found,) = winners.maps(tuned([64 * MIB, KIB, MIB], nodes=(64, 2)))
    assert (found.across[:2], found.down[:2]) == (
        ("size", ["1 KiB", "1 MiB", "64 MiB"]),
        ("nodes", ["2", "64"]),
    )
    assert [square.algorithm for square in found.squares[1]] == ["recursive_doubling", "rabenseifner", "ring"]


def test_compare_holds_a_new_winner_against_the_old_one():
    old, new = (tuned([KIB], times={name: lambda *_, t=time: t}) for name, time in (("a", 2.0), ("b", 1.0)))
    (verdict,) = comparison.compare(old, new, comparison.Limits(0, 0, 0))["runs"]
    assert (verdict["status"], verdict["change"]) == ("ok", -0.5)
    assert emu.Results.from_dict(old.as_dict()) == old
