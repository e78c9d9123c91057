"""The `[[faults]]` tables."""

from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from emu.errors import ScenarioError
from emu.scenario.fields import Count, Factor, Field, Index, Moment, Name, Section, Time, reader

# The keys that each kind takes, beyond its target and its start.
_TAKES = {
    "kill": set(),
    "freeze": {"until"},
    "delay": {"by", "until"},
    "slow": {"what", "factor", "until", "peer", "nic", "level", "link"},
    "cut": {"until", "peer", "nic", "level", "link"},
    "corrupt": set(),
}
_NEEDED = {
    "by": 'by, such as by = "1 ms"',
    "factor": "factor, such as factor = 2",
    "what": 'what = "compute" or what = "link"',
}


def _two_ends(value: Any) -> list[str]:
    if not (
        isinstance(value, list | tuple) and len(value) == 2 and all(type(e) in (str, int) for e in value)
    ):
        raise ScenarioError(f'must name the link\'s two ends, as ["leaf 0", "spine 1"], not {value!r}')
    return [str(end) for end in value]


class Fault(Section):
    """Something that goes wrong, on a `rank`, a `node` or a `link`. It starts at once unless told when."""

    kind: Annotated[Literal["kill", "freeze", "delay", "slow", "cut", "corrupt"], Name] = Field(
        description="What happens."
    )
    rank: Index | None = Field(None, description="The rank that it hits.")
    node: Index | None = Field(None, description="The node that it hits, with all its ranks.")
    at: Moment | None = Field(None, description="When it starts, in emulated time since all ranks joined.")
    at_call: Count | None = Field(
        None, description="It starts as its target enters this call; the first is 1."
    )
    until: Time | None = Field(None, description="When it ends, in emulated time. Default: never.")
    by: Time | None = Field(None, description="For `delay`: how late the target comes to each call.")
    what: Annotated[Literal["compute", "link"], Name] | None = Field(
        None, description="For `slow`: the target's cores, or its node's links."
    )
    factor: Factor | None = Field(None, ge=1, description="For `slow`: how many times slower.")
    peer: Index | None = Field(
        None, description="For `cut` and a slow link on a graph: only the links that lead to this node."
    )
    nic: Index | None = Field(None, description="For `cut` and a slow link: only this NIC of the node.")
    level: Annotated[str, Name] | None = Field(
        None,
        description="For `cut` and a slow link: the links of the target's parts of this level.",
    )

    link: Annotated[list[str], reader(_two_ends)] | None = Field(
        None,
        description="For `cut` and `slow`, in place of a rank or a node: the link between two switches, "
        'as ["leaf 0", "spine 1"].',
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if [self.rank, self.node, self.link].count(None) != 2:
            raise ValueError("a fault hits either a rank or a node, or a link: set one of them")
        if self.at is not None and self.at_call is not None:
            raise ValueError("at and at_call both give the start: keep one")
        extra = self.model_fields_set - {"kind", "rank", "node", "at", "at_call"} - _TAKES[self.kind]
        links = self.model_fields_set & {"peer", "nic", "level", "link"}
        if self.what == "compute":
            extra |= links
        elif len(links) > 1:
            raise ValueError(f"{' and '.join(sorted(links))} each choose the links that it hits: keep one")
        if extra:
            raise ValueError(f"this {self.kind} fault has no use for {', '.join(sorted(extra))}")
        known = self.model_fields_set | {"what"} if self.link else self.model_fields_set
        if missing := (_TAKES[self.kind] & _NEEDED.keys()) - known:
            keys = ", and ".join(_NEEDED[key] for key in sorted(missing))
            raise ValueError(f"a {self.kind} fault needs {keys}")
        if self.until is not None and self.until <= (self.at or 0):
            raise ValueError("until must come after at")
        return self

    def __str__(self) -> str:
        if self.link:
            return f"{self.kind} of the link between {' and '.join(self.link)}"
        return f"{self.kind} of " + (f"node {self.node}" if self.rank is None else f"rank {self.rank}")
