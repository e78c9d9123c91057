"""Runs a test's body as an MPI program."""

import inspect
import shutil
import subprocess
from contextlib import contextmanager

import pytest


def program(body):
    """A function for `Cluster.run` that calls `body(MPI, MPI.COMM_WORLD, *arguments)`."""

    def main(comm, *arguments):
        from mpi4py import MPI

        return body(MPI, MPI.COMM_WORLD, *arguments)

    return main


def in_ranks(body):
    """A test whose assertions are made in every rank. Parameters after the first two are pytest's."""
    names = list(inspect.signature(body).parameters)[2:]

    def test(cluster, **arguments):
        cluster.run(program(body), *(arguments[name] for name in names))

    kind = inspect.Parameter.KEYWORD_ONLY
    test.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in ("cluster", *names)])
    return test


@contextmanager
def fails(MPI, error_class, text=""):
    try:
        yield
    except MPI.Exception as error:
        assert error.Get_error_class() == error_class and text in str(error), str(error)
    else:
        raise AssertionError("no MPI.Exception was raised")


def working_compiler(name):
    """Debian names each wrapper after its library. Elsewhere the only MPI stands for both, and conda's
    wrappers come without a compiler.
    """
    found = shutil.which(name) or shutil.which(name.partition(".")[0])
    if not found or subprocess.run([found, "--version"], capture_output=True).returncode:
        pytest.skip(f"there is no {name}")
    return found
