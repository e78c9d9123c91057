"""Follows a script with shapes alone, for `emu predict`."""
