"""The algorithms and the awkward cases that they all must pass, and what MPI would give for them."""

from pathlib import Path

import numpy as np

import emu.algorithms
from emu.schedule.collectives import COLLECTIVES
from emu.search.registry import names

OWN = [
    (collective, name)
    for collective in COLLECTIVES
    for name in names(collective)
    if (Path(emu.algorithms.__file__).parent / collective / f"{name}.py").exists()
]
# The all-reduces with a tuner have tests of their own.
TUNED = ("fmcc_rt", "mtree", "tree_packing", "in_network")
VARIANTS = [
    *((collective, {"name": name}) for collective, name in OWN if name not in TUNED),
    ("allreduce", {"name": "rabenseifner", "fold": "openmpi"}),
    ("allreduce", {"name": "ring", "chunks": "auto"}),
    ("all_gather", {"name": "ring", "chunks": 3}),
    ("all_gather", {"name": "hierarchical", "between": "bruck"}),
    ("reduce_scatter", {"name": "ring", "chunks": 3}),
    ("reduce_scatter", {"name": "hierarchical", "between": "recursive_halving"}),
    ("all_to_all", {"name": "direct", "window": 2}),
    ("all_to_all", {"name": "direct", "window": "all"}),
    ("all_to_all", {"name": "hierarchical", "between": "bruck"}),
    ("broadcast", {"name": "binomial_tree", "tree": "openmpi"}),
    ("broadcast", {"name": "chain", "chunks": 3}),
    ("broadcast", {"name": "scatter_all_gather", "all_gather": "recursive_doubling"}),
    ("broadcast", {"name": "hierarchical", "between": "scatter_all_gather"}),
    ("reduce", {"name": "chain", "chunks": 3}),
    ("reduce", {"name": "reduce_scatter_gather", "reduce_scatter": "ring"}),
]
LAYOUTS = ([1], [1] * 7, [2] * 4, [3, 1, 2, 5], [2, 4, 3])


def label(value):
    return "-".join(map(str, value.values())) if isinstance(value, dict) else str(value)


def cases(name, layouts=LAYOUTS):
    """Ranks on each node, and the keys of the collective's table."""
    collective, random = COLLECTIVES[name], np.random.default_rng(len(name))
    for sizes in layouts:
        ranks = sum(sizes)
        tables = [{}] if name == "barrier" else [{"count": n} for n in (0, 1, ranks - 1, 5 * ranks + 3)]
        if collective.has_blocks:
            tables.append({"counts": random.integers(0, 5, (ranks,) * (1 + collective.transposes)).tolist()})
        for table in tables:
            yield sizes, table | ({"root": int(random.integers(ranks))} if collective.rooted else {})


def expected(name, inputs, table):
    """For each rank: which elements of its data are defined afterwards, and their values."""
    ranks, root = len(inputs), table.get("root", 0)
    count = table.get("count", inputs.shape[1])
    counts = np.array(table.get("counts", [len(b) for b in np.array_split(range(count), ranks)]))
    if name == "all_to_all":
        rows = np.broadcast_to(counts, (ranks, ranks))
        sent = [np.split(row, np.cumsum(lengths)) for row, lengths in zip(inputs, rows, strict=True)]
        return [(slice(rows[:, r].sum()), np.concatenate([s[r] for s in sent])) for r in range(ranks)]
    blocks = np.split(np.arange(count), np.cumsum(counts))[:ranks]
    if name.endswith("gather"):
        vector = np.concatenate([row[block] for row, block in zip(inputs, blocks, strict=True)])
    else:
        vector = inputs[root] if name in ("broadcast", "scatter") else inputs.sum(axis=0)
    if name.endswith("scatter"):
        return [(block, vector[block]) for block in blocks]
    everyone = name not in ("reduce", "gather")
    return [(slice(None), vector) if everyone or r == root else (slice(0), []) for r in range(ranks)]
