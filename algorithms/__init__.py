"""Algorithms write schedules. They never see payloads, sockets or clocks."""
