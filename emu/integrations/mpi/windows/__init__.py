"""One-sided communication, as messages: an origin sends requests, and a target serves them in its MPI calls.

`window` has what a rank knows of a window, `requests` what travels, and `target` and `origin` the two ends.
`fences` ends an epoch of all ranks, and `polling` gives a time to ranks that wait in shared memory.
"""
