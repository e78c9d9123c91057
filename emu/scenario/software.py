"""`[cluster] library` and `transport`, and `software`: where one collective differs from the others."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import WithJsonSchema

from emu.common.names import nearest, plain
from emu.common.units import parse_size
from emu.errors import ScenarioError
from emu.scenario.fields import Factor, Field, Moment, Section, reader
from emu.scenario.levels import Level
from emu.schedule.collectives import COLLECTIVES, Goal, usual_spelling
from emu.search.registry import names
from emu.software.libraries import AMPERE, LIBRARIES, NONE, ON_GPUS
from emu.software.stack import Installed
from emu.software.transports import FAST_NIC, TRANSPORTS

MOST_PASSES = 1000
# The rivals of the ring that libraries have too. Each one's schedule is written by a function of its name.
WITH_OWN_PASSES = frozenset(
    ("recursive_doubling", "recursive_halving", "rabenseifner", "bruck", "pairwise", "direct")
)


def _passes(value: Any) -> Any:
    given = value if isinstance(value, Mapping) else {1: value}
    if not given or not all(
        type(each) in (int, float) and 1 <= each <= MOST_PASSES for each in given.values()
    ):
        raise ScenarioError(
            f"must be a number from 1 to {MOST_PASSES:,}, or a table of such numbers by size, "
            'as { "4 KiB" = 2.5, "1 MiB" = 1 }'
        )
    table = {parse_size(size): passes for size, passes in given.items()}
    if len(table) < len(given):
        raise ScenarioError("gives one size twice")
    return dict(sorted(table.items()))


_Passes = Annotated[dict[int, float], reader(_passes), WithJsonSchema({"type": ["number", "object"]})]


class Software(Section):
    """The defaults add nothing to what the schedule costs."""

    call_overhead: Moment | None = Field(None, description="Replaces the cluster's, for this collective.")
    sync_factor: Factor = Field(1.0, description="Multiplies each `sync_overhead`.")
    latency_factor: Factor = Field(1.0, description="Multiplies the time that messages are in flight.")
    passes: _Passes | None = Field(
        None,
        description="Replaces the cluster's: a number, or a table by the vector's size (by one block's, for "
        "an all-to-all).",
    )
    passes_by_algorithm: dict[str, _Passes] | None = Field(
        None, description="Replaces `passes` for these algorithms, as { bruck = 2 }."
    )
    in_place: bool = Field(
        True, description="False if the result has its own buffer, which spares `pairwise` its last copies."
    )
    one_node_factor: Factor = Field(
        1.0,
        ge=1,
        description="Multiplies `passes` in a call inside one node, for which libraries have other code.",
    )

    def passes_at(self, size: float, nodes: int, algorithm: str, otherwise: float = 1.0) -> float:
        """Between two sizes it follows a straight line in the logarithms, and beyond them it stays."""
        table = (self.passes_by_algorithm or {}).get(algorithm, self.passes)
        passes = otherwise
        if table:
            passes = float(np.exp(np.interp(np.log(max(size, 1)), *np.log(list(table.items())).T)))
        return passes * (self.one_node_factor if nodes == 1 else 1)


@cache
def usual_software() -> Software:
    return Software()


def _one_of(kind: str, known: Collection[str], value: Any) -> str:
    if not isinstance(value, str):
        raise ScenarioError(f'must be one name. To sweep it, write "cluster.{kind}" = [...] under [sweep].')
    if plain(value) not in known:
        raise ScenarioError(f'there is no {kind} "{value}". {nearest(value, known)}')
    return plain(value)


def _names(kind: str, known: Sequence[str]) -> tuple[Any, ...]:
    return reader(partial(_one_of, kind, known)), WithJsonSchema({"type": "string", "enum": list(known)})


LibraryName = Annotated[str, *_names("library", [*LIBRARIES, NONE])]
TransportName = Annotated[str, *_names("transport", [*TRANSPORTS])]


class Made(NamedTuple):
    """A preset's or a node file's own. A GPU whose link is slowed stays the GPU that it is."""

    library: str | None = None
    gpu_link: float = 0.0


def gpu_link(levels: Sequence[Level]) -> float:
    """The fastest GPU's, or 0."""
    return max(
        (float(np.max(level.link_bandwidth or 0)) for level in levels if level.name == "gpu"), default=0.0
    )


def installed(
    library: str | None,
    transport: str | None,
    levels: Sequence[Level],
    nic: float,
    written: Collection[str],
    made: Made,
) -> Installed:
    """`written` are the keys of the scenario itself, and not of its preset or its node file."""
    has_gpus, link = any(level.name == "gpu" for level in levels), made.gpu_link or gpu_link(levels)
    if {library, made.library} == set(ON_GPUS):
        raise ValueError(
            f'library = "{library}" does not run on these GPUs. Their library is "{made.library}".'
        )
    if library in ON_GPUS and not has_gpus:
        if "library" in written:
            raise ValueError(
                f'library = "{library}" runs on GPUs, and this cluster has no level called gpu. Add one to '
                'levels, or take a preset such as "dgx_h100".'
            )
        library = None  # the scenario has replaced its preset's levels
    if library is None:
        library = "nccl" if has_gpus else "mpich" if levels else NONE
    transport = transport or ("infiniband" if nic >= FAST_NIC else "tcp")
    named = "library" in written, "transport" in written
    return Installed(library, transport, *named, has_gpus, "preset" in written, AMPERE[0] < link <= AMPERE[1])


def size_for_passes(goal: Goal, item_bytes: float) -> float:
    """An all-to-all handles each block by itself, so that its protocols go by the block."""
    return goal.count * item_bytes / (goal.ranks if goal.collective.transposes else 1)


def read_software(value: Any) -> dict[str, Software]:
    if not (isinstance(value, Mapping) and all(isinstance(table, Mapping) for table in value.values())):
        raise ScenarioError("must have a table for each collective, as { allreduce = { passes = 2 } }")
    tables = {}
    for spelt, table in value.items():
        if (name := usual_spelling(plain(spelt))) not in COLLECTIVES:
            raise ScenarioError(f'there is no collective "{spelt}". {nearest(name, COLLECTIVES)}')
        if name in tables:
            raise ScenarioError(f"gives {name} twice")
        tables[name] = Software.read(table, name)
        known = sorted(WITH_OWN_PASSES.intersection(names(name)))
        if odd := next((each for each in tables[name].passes_by_algorithm or () if each not in known), None):
            raise ScenarioError(f'{name}.passes_by_algorithm cannot have "{odd}". {nearest(odd, known)}')
    return tables
