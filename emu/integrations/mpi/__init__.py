"""An MPI library, written in Python on top of `comm`, for compiled programs and for Python packages.

`chapters` has the functions, with one file for each part of the standard. `doors` is the way to them from C
and Fortran. `hook` opens the doors for a script's packages, and `executable` and `program` for an executable.
"""
