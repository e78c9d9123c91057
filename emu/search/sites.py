"""A wide-area graph, as planners see it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class SiteGraph:
    names: list[str]
    site_of: np.ndarray  # for each node of the cluster
    link: np.ndarray  # [from site, to site]: a position in `Network.capacity`, or -1
    nics_limited: bool
