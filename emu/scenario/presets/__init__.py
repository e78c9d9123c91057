"""Named machines for `[cluster] preset`.

Each is a scenario file in this folder, whose first line says what it is. It states the hardware at its peak
rates. Its source gives the parts, the NICs, the GPUs' links and a CPU's memory, and the other figures are the
usual ones for such hardware. A core's `flops` is its float32 peak at its base clock.
"""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from emu.common.names import nearest, plain
from emu.errors import ScenarioError


@dataclass(frozen=True)
class Preset:
    path: Path

    @cached_property
    def description(self) -> str:
        return self.path.read_text("utf-8").partition("\n")[0].removeprefix("# ")

    @cached_property
    def values(self) -> dict[str, Any]:
        """Its `[cluster]` table, as written."""
        return tomllib.loads(self.path.read_text("utf-8"))["cluster"]


PRESETS = {path.stem: Preset(path) for path in sorted(Path(__file__).parent.glob("*.toml"))}


def preset_name(value: Any) -> str:
    if not isinstance(value, str):
        raise ScenarioError('must be one name. To sweep it, write "cluster.preset" = [...] under [sweep].')
    if plain(value) not in PRESETS:
        raise ScenarioError(f'there is no preset "{value}". {nearest(value, PRESETS)}')
    return plain(value)
