"""Uses the names that 0.3.0 added, as its manual shows them."""

from pathlib import Path

import numpy as np

import emu

SCENARIOS = Path(__file__).parent / "scenarios"

rows = emu.diagnose(SCENARIOS / "h100.toml", SCENARIOS / "log.csv")
assert len(rows) == 3 and not rows.causes
assert all(row.range_s[0] < row.time_s < row.range_s[1] for row in emu.predict(SCENARIOS / "racks.toml"))
assert issubclass(emu.MistakeError, emu.EmuError)

with emu.Cluster(nodes=2, library="openmpi", compute="none") as cluster:
    assert cluster.run(lambda comm: comm.allreduce(np.ones(4))[0]) == [2, 2]
    assert cluster.last_job.clock == "virtual"
