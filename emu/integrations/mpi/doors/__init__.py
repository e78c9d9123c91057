"""The way from compiled code into the chapters.

`linking` finds out what a file needs of MPI, and `building` makes libraries with those names from the C files
here. Each name is a door: it only hands its arguments to Python, where `bindings` reads them.
"""
