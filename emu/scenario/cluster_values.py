"""Reads those keys of `[cluster]` whose values are lists or tables."""

from collections.abc import Mapping
from typing import Any

from emu.common.names import nearest, plain
from emu.common.units import parse_size, parse_time
from emu.errors import ScenarioError
from emu.numerics.formats import WIRE_FORMATS


def read_links(value: Any) -> Any:
    listed = isinstance(value, list | tuple) and value and all(isinstance(item, Mapping) for item in value)
    if not (listed or isinstance(value, str)):
        raise ScenarioError(
            'must be a CSV, GML, GraphML or topology.conf file, "topohub:NAME", or tables such as '
            '{ a = "Oslo", b = "Rome", bandwidth = "1 Gbit/s", latency = "20 ms" }'
        )
    return value


def read_sites(value: Any) -> Any:
    if not (isinstance(value, list | tuple) and value and all(type(item) in (str, int) for item in value)):
        raise ScenarioError(f'must be a list of names, as ["Oslo", "Rome"], not {value!r}')
    return [str(item) for item in value]


def read_message_time(value: Any) -> Any:
    if not isinstance(value, Mapping) or len(value) == 1:
        raise ScenarioError('must be a table of two sizes or more, as { "8 B" = "2 us", "1 MiB" = "95 us" }')
    table = {0 if str(size) in ("0", "0 B") else parse_size(size): parse_time(t) for size, t in value.items()}
    if len(table) < len(value):
        raise ScenarioError("gives one size twice")
    return table


def read_encode_passes(value: Any) -> Any:
    if not isinstance(value, Mapping):
        raise ScenarioError("must be a table of wire formats, as { topk = 4, mxfp8 = 1.5 }")
    for name in value:
        if plain(name) not in WIRE_FORMATS:
            raise ScenarioError(f'there is no wire format "{name}". {nearest(name, WIRE_FORMATS)}')
    return {plain(name): passes for name, passes in value.items()}
