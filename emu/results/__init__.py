"""What a command returns, in Python and as JSON.

To add a field, add one line to its class. The JSON, the CSV, the journal, the checks on a stored
file and the manual's table (`python -m docs.generate`) all follow from that line.
"""

from emu.results.job import Job, RankReport
from emu.results.record import Record
from emu.results.result import Result
from emu.results.runs import Runs
from emu.results.stored import to_json
from emu.results.training import Training

__all__ = ["Job", "RankReport", "Record", "Result", "Runs", "Training", "to_json"]
