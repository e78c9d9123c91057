from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, Phase, settings

from emu.cli.main import execute

# Seeded, and indifferent to how busy the machine is.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
# `--hypothesis-profile=unshrunk` reports a failure at once, where shrinking it would take minutes.
settings.register_profile("unshrunk", settings.get_profile("seeded"), phases=[Phase.explicit, Phase.generate])
settings.load_profile("seeded")


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """The command in this process, which saves its start-up, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = execute(list(map(str, words)))
        out, err = capfd.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
