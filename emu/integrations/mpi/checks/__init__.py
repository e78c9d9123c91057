"""Shows a program's MPI calls to `emu.mistakes`.

`calls` has the buffers of messages and collectives, `accesses` those of windows, and `types` the datatypes.
`groups` compares new communicators, and `variables` holds buffers against a program's own declarations.
"""
