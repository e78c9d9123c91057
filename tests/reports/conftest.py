import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from emu.cli import main

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def stored():
    """A result of format 1, as the first release wrote it. Never write these files anew."""
    return lambda command: json.loads((STORED / f"{command}.json").read_text(encoding="utf-8"))


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """The command in this process, which saves its start-up, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(main.signal, "signal", lambda *_: None)
    monkeypatch.setattr(main, "_STARTS_RANKS", ())
    for library in ("OPENBLAS", "MKL"):
        monkeypatch.setenv(f"{library}_NUM_THREADS", "1")

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["emu", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main.main()
        out, err = capfd.readouterr()
        return SimpleNamespace(status=ending.value.code, out=out, err=err)

    return run


@pytest.fixture
def saved(tmp_path):
    def save(result, name="result.json"):
        (tmp_path / name).write_text(json.dumps(result), encoding="utf-8")
        return tmp_path / name

    return save
