"""Finds the tables in a log, under whatever launchers, collectors and pasting have added."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from emu.calibration.readers.headings import meanings
from emu.common.csvfiles import Table, TableRow, column_name

_LONGEST_LINE = 1000  # no benchmark's row comes near it
# Colours, Markdown's marks, and mpirun's tag, which can stand anywhere in a line.
_MARKS = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]|\[[^\]\s]+,\d+\]<std(?:out|err)>:|`|~~~|\*\*|</?(?:pre|code)>|\ufeff"
)
# Prefixes that are known without a header: time stamps, then those of srun, mpiexec and kubectl, and pdsh.
_TAGS = re.compile(
    r"(?:\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:[\d:.,+-]+Z?\]? ?"
    r"| *\d+: ?|\[[\w./-]+\]:? ?|[\w.-]+: (?=#|[ \d]))*"
)
_HEADING = re.compile(r"(?:(?:avg|min|max|p\d+ tail) +(?=lat))?[^\s(\[#]+(?: *[(\[][^)\]]*[)\]])?", re.I)
_CELL = re.compile(r"\S+(?: (?:[KMGT]?B|[nuµm]?s)\b)?")
_ROW = re.compile(r"\d[\d.,]*(?: [KMGT]?B)?(?:\s+\d|\s*$)", re.A)
_NCCL_ROW = re.compile(r"\d+\s+\d+\s+[a-z]\w*\s+(?:[a-z]+\s+)?-?\d", re.A)
_FIGURES = re.compile(r"[\d.\s]+(?:[PF][a-z]{0,3}[\d.\s]*)?", re.A)
_DEBUG = re.compile(r":\d+:\d+ \[\d+\] (?:\S+ )?NCCL (?:INFO|WARN)")
_HOST = re.compile(r"\bPid\s+\d+\s+on\s+(\S+)")
_TITLE = re.compile(
    r"Collective test starting|\bnThread\b|\bOSU\b.*\bTest\b|Benchmarking |Performance of ", re.I
)
FOOTER = re.compile(r"Out of bounds values\s*:\s*(\d+)", re.I)


@dataclass
class LogTable:
    """One table of a log, and the text that leads up to it."""

    lines: list[str]
    header: list[str] | None = None
    rows: list[tuple[int, list[str]]] = field(default_factory=list)  # each with its line
    broken: list[int] = field(default_factory=list)  # the lines of rows that are not whole

    def table(self, path: Path) -> Table:
        """Its whole rows. A heading that comes again, as nccl-tests' in-place ones do, is `time#2`."""
        seen, headings = Counter[str](), {}
        for spelt in self.header or ():
            seen[name := column_name(spelt)] += 1
            headings[name + (f"#{seen[name]}" if seen[name] > 1 else "")] = spelt
        op, rows = list(headings).index("redop") if "redop" in headings else None, []
        for line, cells in self.rows:
            if op is not None and not "".join(cells[op : op + 1]).isalpha():
                cells = [*cells[:op], "none", *cells[op:]]  # some versions leave it blank
            if len(cells) < len(headings):
                self.broken.append(line)
            else:
                rows.append(TableRow(line, dict(zip(headings, cells, strict=False))))
        return Table(path, headings, rows, ",")


def tables_in(text: str) -> Iterator[LogTable]:
    lines = [_MARKS.sub("", line[:_LONGEST_LINE]) for line in re.sub("[\xa0\t]", " ", text).split("\n")]
    hosts = sorted({found[1] for line in lines if (found := _HOST.search(line))}, key=len, reverse=True)
    current: LogTable | None = None
    since: list[str] = []  # the text since the last row
    prefix, begun, titled = re.compile(""), "", False  # `begun`: a row that a debug line cut in two
    for number, whole in enumerate(lines, 1):
        debug = _DEBUG.search(whole)
        line = _untagged(_without_host(whole[: debug.start()], hosts) if debug else whole)
        if not debug and (header := _header(line)):
            yield from filter(None, [current])
            current, since, begun = LogTable(since, header[1]), [], ""
            prefix = header[0]
            continue
        row = line[found.end() :].strip() if (found := prefix.match(line)) else line
        headed = current is not None and current.header is not None
        if begun and re.match(r"-?\d|N/A", row) and not _NCCL_ROW.match(row):
            row, begun = f"{begun} {row}", ""
        if not (_ROW.match(row) if headed else _NCCL_ROW.match(row) or (titled and _FIGURES.fullmatch(row))):
            since.append(whole)
            footer, title = FOOTER.search(whole), _TITLE.search(whole)
            titled = "osu" in title[0].lower() if title else titled
            if current and footer:
                current.lines, since = current.lines + since, []
            if current and (footer or title):
                yield current
                current = None
            continue
        cells = _CELL.findall(row)
        if current and not headed and len(current.rows[-1][1][0]) > len(cells[0]):
            yield current  # with the comments stripped, only the sizes show that another table begins
            current = None
        current = current or LogTable([])
        current.lines += [*since, *([whole] if debug else [])]
        current.broken += [number - 1] if begun else []
        since, begun = [], ""
        above = current.rows[-1][1] if current.rows else []
        if debug and headed and len(cells) < len(current.header or ()):
            begun = row
        elif len(cells) < len(above) or (number == len(lines) and _stops_short(cells, above)):
            current.broken.append(number)
        else:
            current.rows.append((number, cells))
    if current or any(map(_TITLE.search, since)):
        yield current or LogTable(since)


def _untagged(line: str) -> str:
    line = line.replace("|", " ").strip()
    tag = found[0] if (found := _TAGS.match(line)) else ""
    return line[len(tag) :].replace(tag.strip(), "").strip()  # a launcher repeats its tag after a pause


def _header(line: str) -> tuple[re.Pattern[str], list[str]] | None:
    """The headings, and the shape of what stands before them, which the rows have in front too."""
    if not re.search(r"time|latency|bandwidth|duration|sec\]|p50", line, re.I):
        return None
    line = re.sub(r"\b(?:out.of|in).place[\s:_]*", "", line, flags=re.I)  # as people head Markdown columns
    words = list(_HEADING.finditer(line))
    known = meanings((column_name(word[0]) for word in words), in_log=True)
    columns = {
        name for key, (name, _) in known.items() if key not in ("root", "wrong")
    }  # prefixes have these
    start = next((word.start() for word in words if column_name(word[0]) in columns), 0)
    sized = known.keys() & {"size", "elements"}
    timed = any(known.get(key, ("", ""))[1] for key in ("time", "latency"))
    if not (timed or (sized and (known.keys() & {"rate", "algbw", "shape"}))) or re.search(
        "[,;]", line[start:]
    ):
        return None
    parts = re.findall(r"\d+|[^\W\d]+|\S", line[:start].rstrip("# "))
    shape = r"\s*".join(
        r"\d++" if p.isdigit() else r"[^\W\d]++" if p.isidentifier() else re.escape(p) for p in parts
    )
    return re.compile(shape), _HEADING.findall(line[start:])


def _without_host(text: str, hosts: list[str]) -> str:
    """NCCL's debug lines begin with the host's name, and may follow a part of a row with no space."""
    known = next((host for host in hosts if text.endswith(host)), None)
    return text.removesuffix(known) if known else re.sub(r"(?<![A-Za-z_])[A-Za-z][\w.-]*$", "", text)


def _stops_short(cells: list[str], above: list[str]) -> bool:
    """Whether a row with no line end was cut inside its last cell, going by the row above."""
    last, other = cells[-1], "".join(above[-1:])
    tail, other_tail = (len(cell.lstrip("0123456789")) for cell in (last, other))
    return tail < other_tail or (other.startswith(last) and last != other)
