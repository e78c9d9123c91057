"""The values and the nested tables of a result. A stored file may be damaged, so each states its range."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, GetPydanticSchema
from typing_extensions import TypedDict  # before Python 3.12, pydantic cannot read typing's own

Amount = Annotated[float, Field(ge=0, le=1e30)]
Signed = Annotated[float, Field(ge=-1e30, le=1e30)]  # a difference, which rounding may leave below zero
Figure = float  # errors and losses can be as large as floats go
Whole = Annotated[int, Field(ge=0, le=2**100)]
Range = Annotated[list[Amount], Field(min_length=2, max_length=2)]
Strip = Annotated[str, Field(pattern=r"^[0-9]{1,2000}$")]  # a digit for each step of time: 0 is idle
Edge = Annotated[list[str], Field(min_length=2, max_length=2)]
# The two ends of a link, and its utilisation.
LinkLoad = Annotated[list[Any], GetPydanticSchema(lambda _, check: check(tuple[str, str, Amount]))]


class Failure(TypedDict):
    kind: str
    rank: Whole | None
    message: str


class Cause(TypedDict):
    """A change to the machine that would explain a log."""

    text: str
    set: dict[str, Any]  # keys and values, as `--set` takes them
    misfit: Amount  # how far the changed machine typically still is from the log, as a share


class FaultReport(TypedDict):
    kind: str
    rank: Whole | None
    node: Whole | None
    link: NotRequired[Edge]
    fired_at_s: Amount | None


class SiteTime(TypedDict):
    site: str
    call: str
    calls: Whole  # by all ranks together
    compute_s: Signed  # means over all ranks
    communication_s: Signed
    waiting_s: Signed


class Expectation(TypedDict):
    key: str
    expected: Any
    actual: Any
    status: Literal["met", "unmet", "unchecked"]


class BusiestLink(TypedDict):
    name: str
    bytes: Whole
    utilisation: Amount


class LinkLoads(TypedDict):
    used: Whole
    busiest: Annotated[list[LinkLoad], Field(max_length=1000)]


class RankStrips(TypedDict):
    rank: Whole
    compute: NotRequired[Strip]
    work: NotRequired[Strip]
    send: NotRequired[Strip]


class LinkStrip(TypedDict):
    name: str
    load: Strip


class Activity(TypedDict):
    duration_s: Amount
    ranks: Annotated[list[RankStrips], Field(max_length=1000)]
    links: Annotated[list[LinkStrip], Field(max_length=1000)]


class PlannedTree(TypedDict):
    root: str
    share: Amount
    edges: list[Edge]
    broadcast_edges: NotRequired[list[Edge]]


class PlannedTrees(TypedDict):
    trees: NotRequired[list[PlannedTree]]


# Each algorithm says what it likes about its plan. Reports draw the trees, so those are checked.
PlanDetails = Annotated[dict[str, Any], GetPydanticSchema(lambda _, check: check(PlannedTrees))]


class Rival(TypedDict):
    label: str
    algorithm: NotRequired[str]
    time_s: Amount


class CurvePoint(TypedDict):
    time_s: Amount
    epoch: Whole
    accuracy: Amount
    loss: Figure | None
    train_loss: Figure | None


class TrainingRank(TypedDict):
    rank: Whole
    node: Whole
    samples: Whole
    in_flight: Whole
    memory_bytes: Amount
    compute_s: NotRequired[Signed]
    communication_s: NotRequired[Signed]
    idle_s: NotRequired[Signed]
    loading_s: NotRequired[Signed]


class LayerReport(TypedDict):
    name: str
    parameters: Amount
    forward_flops: Amount
    rank: Whole | None
    sensitivity: Any
    remedies: list[str]
