"""Shows a program's MPI calls to `emu.mistakes`.

`calls` has the buffers of messages and collectives, `accesses` those of windows, and `types` the datatypes.
`variables` holds a compiled program's buffers against its own declarations.
"""
