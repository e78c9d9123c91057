"""What each benchmark says in the text around its tables. nccl-tests, which says most, has its own file."""

from __future__ import annotations

import re
from dataclasses import replace

from emu.calibration.readers.logs import LogTable
from emu.calibration.readers.measurements import Measurement, our_collective, our_library
from emu.calibration.readers.tables import MESSAGES
from emu.errors import ScenarioError

_BY_BLOCK = ("all_gather", "all_to_all", "gather", "scatter")  # MPI counts these by one rank's block
_REDUCING = ("allreduce", "reduce", "reduce_scatter")
_MPI_TYPES = {"FLOAT": "float32", "DOUBLE": "float64", "INT": "int32", "CHAR": "int8", "BYTE": "int8"}
_GLOO_ALGORITHMS = {"ring_chunked": "ring", "halving_doubling": "rabenseifner", "ring": "gloo_ring"}


class UnusedTest(Exception):
    """A table of a test that we have no use for. Its text names the test."""


def last(pattern: str, text: str) -> str:
    """The pattern's group where it last matches, or nothing."""
    return "".join(re.findall(pattern, text, re.I | re.M | re.A)[-1:])


def osu(found: LogTable, text: str, like: Measurement) -> Measurement:
    title = " ".join(last(r"\bOSU\s+(.+?)\s+Test\b", text).split())
    parts = re.fullmatch(r"(?:(MPI|[NRX]CCL)(-\w+)? )?(.*?) ?(Latency|Bandwidth)", title, re.I)
    library, device, test, figure = parts.groups("") if parts else ("",) * 4
    collective = MESSAGES if library and not test else our_collective(test)
    if collective is None or (test and figure.lower() != "latency"):
        raise UnusedTest(f"OSU's {title.removeprefix('MPI ')} test")
    found.header = found.header or ["size", "MB/s" if figure.lower() == "bandwidth" else "latency (us)"]
    library = our_library(library) or "mpi"
    memory = last(r"Send Buffer on (\w+)", text).upper()
    on_gpu = memory != "HOST" if memory else bool(device)
    like = _of_mpi(like, collective, last(r"Datatype:\s*(\w+)", text))
    return replace(like, library=library, buffer="gpu" if on_gpu else "host")


def intel(found: LogTable, text: str, like: Measurement) -> Measurement:
    test, ranks = last(r"Benchmarking (\S+)", text), int(last(r"processes = (\d{1,7})", text) or 0)
    waiting = int(last(r"(\d{1,7}) additional process", text) or 0)
    # In a larger job, the two ranks of PingPong may well share a node.
    collective = MESSAGES if test.lower() == "pingpong" and not waiting else our_collective(test)
    year = last(r"MPI Benchmarks?(?: Suite)? V?(\d{1,4})", text)
    if collective is None or (collective == "reduce_scatter" and not year):
        raise UnusedTest(f"the Intel MPI Benchmarks' {test}")
    kind = " for reductions" if collective in _REDUCING else ""
    like = _of_mpi(like, collective, last(rf"MPI_Datatype{kind}\s*:\s*(\w+)", text))
    by_block = like.by_block or (collective == "reduce_scatter" and int(year) > 2018)
    return replace(like, ranks=ranks or None, launched=ranks + waiting or None, by_block=by_block)


def gloo(found: LogTable, text: str, like: Measurement) -> Measurement:
    names = "allreduce|allgather|alltoall|broadcast|barrier|reduce_scatter"
    test = last(rf"\b((?:cuda_|new_)?(?:{names})\w*)\s*$", text).lower()
    parts = re.fullmatch(rf"(cuda_|new_)?({names})(?!_v)_?(\w*)", test)
    if not parts or re.search(r"(?:inputs|threads)=(?!1\b)", text):
        raise UnusedTest(f"Gloo's {test or 'test'}" + (" with several inputs or threads" if parts else ""))
    collective = our_collective(parts[2]) or ""
    algorithm = _GLOO_ALGORITHMS.get(parts[3], parts[3]) if collective == "allreduce" else parts[3]
    return replace(
        like,
        collective=collective,
        dtype="uint64" if collective == "all_to_all" else "float32",
        algorithm="ring" if parts[1] == "new_" else algorithm or None,
        library="gloo",
        buffer="gpu" if parts[1] == "cuda_" else "host",
        ranks=int(last(r"processes=(\d{1,7})", text) or 0) or None,
        by_block=collective in _BY_BLOCK,
    )


def deepspeed(found: LogTable, text: str, like: Measurement) -> Measurement:
    test = last(r"Performance of (\S+)", text)
    if (collective := our_collective(test)) is None:
        raise UnusedTest(f"DeepSpeed's {test}")
    ranks = int(last(r"on (\d{1,7}) devices", text) or 0) or None
    return replace(
        like, collective=collective, library="nccl", ranks=ranks, by_block=collective == "all_gather"
    )


def _of_mpi(like: Measurement, collective: str, datatype: str) -> Measurement:
    dtype = _MPI_TYPES.get(datatype.upper().removeprefix("MPI_") or "FLOAT")
    if collective not in _REDUCING:
        dtype = (datatype and dtype) or "int8"
    if dtype is None:
        raise ScenarioError(
            f"{like.source}: the type {datatype} is not one of MPI_{', MPI_'.join(_MPI_TYPES)}."
        )
    return replace(like, collective=collective, dtype=dtype, library="mpi", by_block=collective in _BY_BLOCK)
