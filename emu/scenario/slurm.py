"""What a scenario must know of Slurm's `topology.conf` before a machine is built from it."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from emu.common.textfiles import read_text
from emu.errors import ScenarioError

MAX_LINKS_BYTES = 16 * 2**20
_ENTRY = re.compile(r"^[ \t]*(Switch|Block|Ring)Name[ \t]*=", re.I | re.M)


def is_topology(text: str) -> bool:
    return bool(_ENTRY.search(text))


def with_links_of_hosts(cluster: dict[str, Any]) -> dict[str, Any]:
    """A node's link to its leaf has no rate in the file either, so it gets `links_bandwidth`."""
    links = cluster.get("links")
    if isinstance(links, str) and "links_bandwidth" in cluster and "bandwidth" not in cluster:
        with suppress(ScenarioError):  # the reader of links reports a bad file
            if is_topology(read_text(Path(links), MAX_LINKS_BYTES)):
                return cluster | {"bandwidth": cluster["links_bandwidth"]}
    return cluster
