"""`emu schema`."""

from __future__ import annotations

import json


def schema_command() -> None:
    """Print the JSON Schema of scenarios, for editors."""
    from emu.scenario.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
