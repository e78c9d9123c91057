import json
import re
import tomllib

import pytest
from jsonschema import Draft7Validator

import emu
from docs.generate.key_tables import with_key_tables
from emu.scenario.model import Scenario
from emu.scenario.schema import json_schema
from emu.scenario.sections import SECTIONS
from emu.schedule.collectives import COLLECTIVES
from tests.support import ROOT, SCENARIOS

STALE = "run: python -m docs.generate"
PAGE = (ROOT / "docs" / "reference" / "scenarios.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def validator():
    Draft7Validator.check_schema(schema := json_schema())
    return Draft7Validator(schema)


def test_the_committed_schema_is_fresh(cli):
    committed = json.loads((ROOT / "docs" / "scenario.schema.json").read_text(encoding="utf-8"))
    assert json.loads(cli("schema").out) == committed, STALE


def test_the_key_tables_are_fresh():
    assert set(re.findall(r"<!-- keys of (\w+)", PAGE)) == {
        *SECTIONS,
        "faults",
        "levels",
        "nic_slots",
        "collectives",
        "fabrics",
    } - {*COLLECTIVES}
    assert with_key_tables(PAGE) == PAGE, STALE
    assert with_key_tables(PAGE.replace("| `jitter` |", "| `wobble` |")) == PAGE


def test_the_examples_suit_the_schema_as_written_and_filled_in(validator):
    for path in SCENARIOS.glob("*.toml"):
        validator.validate(tomllib.loads(path.read_text(encoding="utf-8")))
        validator.validate(Scenario.load(path).filled())


def test_the_scenarios_of_the_page_run(validator):
    blocks = [tomllib.loads(block) for block in re.findall(r"```toml\n(.*?)```", PAGE, re.S)]
    assert all(map(validator.is_valid, blocks))
    assert [len(emu.predict(block)) for block in blocks] == [1, 8]


@pytest.mark.parametrize(
    "slip",
    [
        {"clutser": {}},
        {"cluster": {"nodez": 2}},
        {"cluster": {"nodes": 0}},
        {"cluster": {"nodes": [2, 4]}},
        {"cluster": {"nodes": 2, "bandwidth": 10}},
        {"cluster": {"nodes": 2, "latency": ["10", "10"]}},
        {"allreduce": {"op": ["sum", "mean"]}},
        {"run": {"iterations": 0}},
        {"faults": [{"rank": 1}]},
        {"sweep": {"cluster.nodes": 4}},
        {"cases": [{"run.clock": "sundial"}]},
    ],
)
def test_the_schema_and_the_reader_both_refuse(slip, validator):
    tables = {"cluster": {"nodes": 2}} | slip
    assert not validator.is_valid(tables)
    with pytest.raises(emu.ScenarioError):
        Scenario.load(tables)
