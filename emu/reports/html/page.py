"""A stored result as one HTML file. It has no script and asks for nothing from outside."""

from __future__ import annotations

import json
from pathlib import Path

from emu.common.units import show_time
from emu.reports import charts, columns, plotting, sentences, winners
from emu.reports.cells import percent, show
from emu.reports.html import drawings
from emu.reports.html.machine_drawing import machine_as_html
from emu.reports.html.markup import figure, html_table, key, text
from emu.reports.messages import by_rows, messages
from emu.reports.settings import SweptSettings, phrase
from emu.results import Record, Runs
from emu.results.machine import MachineFacts
from emu.timing.critical_path import PARTS
from emu.version import VERSION

MAX_ROWS, MAX_BARS, MAX_DETAILS = 2000, 200, 40
_MAX_RIVALS = 10
_MAX_SCENARIO = 50_000  # characters
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def as_html(runs: Runs) -> str:
    names = SweptSettings.of(runs).names()
    notes = ["The command was interrupted, so rows are missing."] * runs.interrupted
    notes += messages(runs) + by_rows(runs, sentences.fault_notes)
    bad = {row for row, run in enumerate(runs) if run.exit_status}
    table = html_table(columns.table(runs), MAX_ROWS, bad) + _first(MAX_ROWS, len(runs))
    sections = {
        "Which algorithm to use": _winners(runs),
        "Diagnosis": "".join(
            f"<p>{text(words)} <code>{text(options)}</code></p>"
            for words, options in sentences.diagnosis(runs)
        ),
        "Runs": table + "".join(f'<p class="note">{text(note)}</p>' for note in notes[:MAX_BARS]),
        "Charts": _charts(runs),
        "Where the time goes": _bars(runs, names),
        "Each run": _details(runs, names),
        "Machine": _machines(runs.machines),
        "Scenario": _scenario(runs.scenario),
    }
    return page(f"emu {runs.command}", sentences.preamble(runs), sections, runs.emu_version)


def machines_page(machines: list[MachineFacts]) -> str:
    return page("emu show", [], {"Machine": _machines(machines)}, VERSION)


def page(title: str, about: list[str], sections: dict[str, str], version: str) -> str:
    """`sections` maps headings to their HTML. An empty one is left out."""
    body = "\n".join(
        f"<section><h2>{text(name)}</h2>\n{html}</section>" for name, html in sections.items() if html
    )
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,"><title>{text(title)}</title>
<style>
{style}</style></head><body>
<header><h1>{text(title)}</h1><p>{"<br>".join(map(text, about))}</p></header>
{body}
<footer>An emulated cluster, by smp-emu {text(version)}.</footer>
</body></html>
"""


def _first(shown: int, total: int) -> str:
    return (
        f"<p><small>The first {shown:,} of {total:,} runs. --csv has them all.</small></p>"
        if shown < total
        else ""
    )


def _winners(runs: Runs) -> str:
    maps, ranges = winners.maps(runs)[:MAX_DETAILS], winners.ranges(runs)
    colours = {name: plotting.style(at)[0] for at, name in enumerate(winners.algorithms_in(maps))}

    def cell(square: winners.Square | None) -> str:
        if not square:
            return "<td></td>"
        contest = square.contest
        lead = (
            "" if contest.lead is None else f"{contest.runner_up} is {winners.show_lead(contest.lead)} slower"
        )
        below = f"tied with {contest.runner_up}" if contest.tie else lead
        look = f'style="--colour:{colours[square.algorithm]}"' + " class=tie" * contest.tie
        return f"<td {look}>{text(contest.winner)}<br><small>{text(below)}</small></td>"

    figures = []
    for each in maps:  # sizes are many, so here they run down the page
        head = "".join(f"<th>{text(phrase(each.down.title, name))}</th>" for name in each.down.cells)
        rows = "".join(
            f"<tr><th class=figure>{text(name)}</th>{''.join(map(cell, squares))}</tr>\n"
            for name, squares in zip(
                each.across.cells[:MAX_BARS], zip(*each.squares, strict=True), strict=False
            )
        )
        corner = f"<th class=figure>{text(each.across.title)}</th>"
        grid = f"<thead><tr>{corner}{head}</tr></thead><tbody>{rows}</tbody>"
        title = ", ".join(filter(None, ("Map of winners", each.title)))
        figures.append(
            figure(title, "", f'<div class="scroll"><table class="map">{grid}</table></div>', wide=True)
        )
    return (html_table(ranges, MAX_ROWS) if ranges else "") + (
        f'<div class="figures">{"".join(figures)}</div>' if figures else ""
    )


def _charts(runs: Runs) -> str:
    figures, styles = [], dict[str, int]()  # a series looks the same in every chart
    for chart in charts.charts(runs):
        shown = list(chart.series)[: plotting.MAX_SERIES]
        if len(styles.keys() | shown) > plotting.MAX_SERIES:
            styles.clear()
        own = {name: styles.setdefault(name, len(styles)) for name in shown}
        legend = "".join(
            f'<li><b style="color:{colour}">{plotting.MARKERS[marker]}</b> {text(name)}</li>'
            for name, (colour, marker) in zip(own, map(plotting.style, own.values()), strict=True)
        )
        cut = (
            f" It shows the first {len(own)} of {len(chart.series)} series."
            if len(own) < len(chart.series)
            else ""
        )
        figures.append(
            figure(chart.title, chart.note + cut, f'{_chart(chart, own)}<ul class="key">{legend}</ul>')
        )
    return f'<div class="figures">{"".join(figures)}</div>' if figures else ""


def _chart(chart: charts.Chart, styles: dict[str, int]) -> str:
    svg = plotting.as_svg((5.0, 3.3), lambda figure: plotting.draw(chart, figure.subplots(), styles))
    return svg.replace("<svg ", '<svg class="chart" role="img" ', 1).replace(plotting.INK, "currentColor")


def _parts(run: Record) -> dict[str, float]:
    path = run.get("critical_path")
    parts = {part: path.get(part, 0.0) for part in PARTS} if path else sentences.split(run)
    return {part: seconds for part, seconds in parts.items() if seconds > 0}


def _bars(runs: Runs, names: list[str]) -> str:
    words, split = PARTS | sentences.SPLIT, [_parts(run) for run in runs[:MAX_BARS]]
    totals = [sum(parts.values()) for parts in split]
    if not any(totals):
        return ""
    longest = max(totals)
    to_scale = longest < 20 * min(filter(None, totals))  # else the short ones would be slivers
    rows = []
    for number, (run, name, parts, total) in enumerate(zip(runs, names, split, totals, strict=False), 1):
        pieces = "".join(
            f'<i class="{part}" style="width:{100 * seconds / (longest if to_scale else total):.2f}%" '
            f'title="{words[part]}: {show_time(seconds)}, {percent(seconds / total)}"></i>'
            for part, seconds in parts.items()
        )
        if parts:
            rows.append(
                f'<span>{number}. {text(name)}</span><div class="bar">{pieces}</div><span class="figure">'
                f"{show_time(total)}</span><small>{text(sentences.sentence(run))}</small>\n"
            )
    legend = key({part: word for part, word in words.items() if any(part in parts for parts in split)})
    scale = "<p><small>Each bar is drawn to its own time.</small></p>" if not to_scale else ""
    return f'{legend}{scale}<div class="bars">{"".join(rows)}</div>{_first(MAX_BARS, len(runs))}'


def _details(runs: Runs, names: list[str]) -> str:
    found = list[str]()
    for number, (run, name) in enumerate(zip(runs[:MAX_DETAILS], names, strict=False), 1):
        pictures = "".join(
            draw(run) for draw in (drawings.timeline, _profile, drawings.network, _facts, drawings.trees)
        )
        if pictures:
            found.append(
                f"<details{' open' if not found else ''}><summary>{number}. {text(name)}</summary>"
                f'<div class="figures">{pictures}</div></details>\n'
            )
    untimed = not any(run.get("activity") for run in runs) and any(run.get("time_s") for run in runs)
    hint = (
        "<p><small>A result has timelines only if it was made with --html or --trace.</small></p>" * untimed
    )
    return "".join(found) + hint + _first(MAX_DETAILS, len(runs)) if found else ""


def _profile(run: Record) -> str:
    table = columns.profile(run, MAX_BARS)
    if not table:
        return ""
    return figure("Time by line", "For the average rank.", html_table(table, MAX_BARS), wide=True)


def _facts(run: Record) -> str:
    facts = {(PARTS | sentences.SPLIT)[part]: show_time(seconds) for part, seconds in _parts(run).items()}
    if run.get("lower_bound_s"):
        facts["lower bound"] = show_time(run.get("lower_bound_s"))
    if run.get("network_messages"):
        facts["messages between nodes"] = f"{run.get('network_messages'):,}"
    facts |= {
        f"time with {name} twice as good": show_time(time)
        for name, time in (run.get("doubled") or {}).items()
    }
    facts |= {"symmetry": run.get("symmetry")} if run.get("symmetry") else {}
    rivals = (run.get("rivals") or ())[1:_MAX_RIVALS]
    facts |= {f"time of {rival['label']}": show_time(rival["time_s"]) for rival in rivals}
    listed = [*facts.items(), *((k, show(v)[:200]) for k, v in (run.get("parameters") or {}).items())]
    rows = "".join(f"<dt>{text(name)}</dt><dd>{text(value)}</dd>" for name, value in listed[:50])
    return figure("Figures and parameters", "", f"<dl>{rows}</dl>") if rows else ""


def _machines(machines: list[MachineFacts]) -> str:
    return "".join(
        f"<details{' open' if not at else ''}><summary>{text(machine['heading'])}</summary>"
        f"{machine_as_html(machine)}</details>"
        for at, machine in enumerate(machines)
    )


def _scenario(scenario: object) -> str:
    whole = json.dumps(scenario, indent=2, ensure_ascii=False)
    shown = whole[:_MAX_SCENARIO] + ("\n… The JSON has the rest." if len(whole) > _MAX_SCENARIO else "")
    return f"<details><summary>With every default filled in</summary><pre>{text(shown)}</pre></details>"
