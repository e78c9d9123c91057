"""The vocabulary that algorithms are written in, and the schedules that it records."""
