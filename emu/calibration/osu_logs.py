"""Reads the output of the OSU micro-benchmarks: osu_allreduce, osu_latency and osu_bw."""

from __future__ import annotations

import re

from emu.calibration.measurements import Measurement, Probe, Reading, is_plausible
from emu.errors import ScenarioError

_TITLE = re.compile(r"#\s*OSU\s+\S+\s+(.+?)\s+Test\b", re.I)
_DATATYPE = re.compile(r"#\s*Datatype:\s*(\w+)")
_ON_DEVICE = re.compile(r"#\s*Send Buffer on DEVICE")
_ROW = re.compile(r"(\d{1,18})\s+(\d+\.?\d*)((?:\s+(?:[\d.]+|Pass|Fail))*)", re.A)
_DTYPES = {"MPI_FLOAT": "float32", "MPI_DOUBLE": "float64", "MPI_INT": "int32", "MPI_CHAR": "int8"}
_OURS = ("allreduce latency", "latency", "bandwidth")


def recognises(lines: list[str]) -> bool:
    return any(_TITLE.match(line) for line in lines)


def read(source: str, lines: list[str]) -> Reading:
    reading = Reading()
    test, dtype, buffer = "", "MPI_FLOAT", "host"
    above: list[str] = []  # the last whole row
    for number, line in enumerate(lines, 1):
        if title := _TITLE.match(line):
            test, dtype, buffer, above = " ".join(title[1].lower().split()), "MPI_FLOAT", "host", []
            if test not in _OURS:
                reading.skipped.append(f"OSU's {title[1]} test")
        elif datatype := _DATATYPE.match(line):
            dtype = datatype[1]
        elif _ON_DEVICE.match(line):
            buffer = "gpu"
        elif test in _OURS and re.fullmatch(r"\d[\d.\s]*(?:[PF][a-z]{0,3}[\d.\s]*)?", line):
            row, cells = _ROW.fullmatch(line), line.split()
            # OSU has no closing line, but a row ends in two decimals, or as the row above it does.
            ends = re.search(r"\.\d\d", cells[-1]) or cells[-1:] == above[-1:]
            if not row or len(cells) < len(above) or (number == len(lines) and not ends):
                reading.warnings.append(f"{source} is cut off in line {number}: only whole rows are used.")
                continue
            above = cells
            _add(reading, source, number, row, test, dtype, buffer)
    return reading


def _add(
    reading: Reading, source: str, number: int, row: re.Match[str], test: str, dtype: str, buffer: str
) -> None:
    size, figure, where = int(row[1]), float(row[2]), f"{source}, line {number}"
    if "Fail" in row[3]:
        raise ScenarioError(
            f"{where}: the benchmark's own check failed. "
            "Times of a broken run say nothing: mend the cluster and measure again."
        )
    if test == "bandwidth":
        if size and figure:  # on a slow link, the smallest messages round to 0.00 MB/s
            _check(where, size, size / (figure * 1e6))
            reading.probes.append(Probe(source, size, rate=figure * 1e6, buffer=buffer))
        return
    _check(where, size, figure * 1e-6)
    if test == "latency":
        reading.probes.append(Probe(source, size, seconds=figure * 1e-6, buffer=buffer))
    elif dtype not in _DTYPES:
        raise ScenarioError(f"{where}: the type {dtype} is not one of {', '.join(_DTYPES)}.")
    elif size:
        reading.rows.append(Measurement(source, size, figure * 1e-6, _DTYPES[dtype], library="mpi"))


def _check(where: str, size: int, seconds: float) -> None:
    if not is_plausible(size, seconds):
        raise ScenarioError(f"{where}: {size} bytes in {seconds:g} s cannot be meant. Remove the row.")
