"""What a rules file can ask of Open MPI, and what each algorithm takes for granted that MPI does not promise.

The numbers are those of `ompi_info --param coll tuned`. Left out are the algorithms that are timed like one
that is listed, those for two ranks only, and the binomial scatter, which counts its bytes in 32 bits.
"""

from __future__ import annotations

from typing import NamedTuple

# The operation commutes; all ranks describe a broadcast's buffer by the same count and datatype.
COMMUTATIVE, SAME_TYPES = "commutative", "same_types"


class Numbered(NamedTuple):
    number: int
    name: str
    like: str = ""  # the textbook algorithm by which a scenario may also ask for it
    assumes: str = ""
    segments: bool = False  # whether they are worth trying


class Function(NamedTuple):
    number: int
    collective: str
    algorithms: tuple[Numbered, ...]
    # Open MPI looks its rules up by the send count, which some ranks may set to anything. With several rules,
    # those ranks would run another algorithm than the rest.
    one_rule: bool = False


FUNCTIONS = {
    "allgather": Function(
        0,
        "all_gather",
        (
            Numbered(2, "bruck", "bruck"),
            Numbered(3, "recursive_doubling", "recursive_doubling"),
            Numbered(4, "ring", "ring"),
            Numbered(5, "neighbor"),
        ),
        one_rule=True,
    ),
    "allreduce": Function(
        2,
        "allreduce",
        (
            Numbered(2, "nonoverlapping"),
            Numbered(3, "recursive_doubling", "recursive_doubling"),
            Numbered(4, "ring", "ring", COMMUTATIVE),
            Numbered(6, "rabenseifner", "rabenseifner"),  # it gives way to basic_linear if it must
        ),
    ),
    "alltoall": Function(
        3,
        "all_to_all",
        (
            Numbered(1, "linear", "direct"),
            Numbered(2, "pairwise", "pairwise"),
            Numbered(3, "modified_bruck", "bruck"),
        ),
    ),
    "barrier": Function(
        6,
        "barrier",
        (
            Numbered(1, "linear"),
            Numbered(3, "recursive_doubling", "recursive_doubling"),
            Numbered(4, "bruck", "dissemination"),
            Numbered(6, "tree"),
        ),
    ),
    "bcast": Function(
        7,
        "broadcast",
        (
            Numbered(1, "basic_linear"),
            Numbered(3, "pipeline", "chain", segments=True),
            Numbered(4, "split_binary_tree", assumes=SAME_TYPES, segments=True),
            Numbered(5, "binary_tree", segments=True),
            Numbered(6, "binomial", "binomial_tree"),
            Numbered(7, "knomial"),
            Numbered(8, "scatter_allgather", "scatter_all_gather", SAME_TYPES),
            Numbered(9, "scatter_allgather_ring", "scatter_all_gather", SAME_TYPES),
        ),
    ),
    "gather": Function(
        9,
        "gather",
        (Numbered(1, "basic_linear", "direct"), Numbered(2, "binomial", "binomial_tree")),
        one_rule=True,
    ),
    "reduce": Function(
        11,
        "reduce",
        (
            Numbered(1, "linear"),
            Numbered(3, "pipeline", "chain", COMMUTATIVE, segments=True),
            Numbered(4, "binary", assumes=COMMUTATIVE, segments=True),
            Numbered(5, "binomial", "binomial_tree", COMMUTATIVE),
            Numbered(6, "in_order_binary", segments=True),
            Numbered(7, "rabenseifner", "reduce_scatter_gather"),  # it gives way to linear if it must
        ),
    ),
    "reduce_scatter": Function(
        12,
        "reduce_scatter",
        (
            Numbered(1, "non_overlapping"),
            Numbered(2, "recursive_halving", "recursive_halving", COMMUTATIVE),
            Numbered(3, "ring", "ring", COMMUTATIVE),
            Numbered(4, "butterfly"),
        ),
    ),
    "reduce_scatter_block": Function(
        13,
        "reduce_scatter",
        (Numbered(3, "recursive_halving", "recursive_halving", COMMUTATIVE), Numbered(4, "butterfly")),
    ),
    "scatter": Function(15, "scatter", (Numbered(1, "basic_linear", "direct"),), one_rule=True),
}
