"""Emulated time for programs. It knows no process and no socket."""
