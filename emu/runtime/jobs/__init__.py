"""Users' code in the ranks: functions and scripts that make their own calls."""
