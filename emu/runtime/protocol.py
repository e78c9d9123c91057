"""Everything that the parent, the launcher and the ranks say to each other.

A ticket is a rank's own number for a call or a question. A key is a number that stands for a form.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from emu.ledger.records import Communicator, Form, Pattern

if TYPE_CHECKING:
    from emu.errors import EmuError
    from emu.gpu.prices import Gpu
    from emu.runtime.steps import Part
    from emu.timing.slowdowns import Slowdown

Preload = list[list[Any]]  # [module, function, *arguments]: called once, before the ranks are forked


class Stamp(NamedTuple):
    """A moment on the wall clock."""

    due: float  # on the cluster's host clock
    lost: float  # how much earlier that would be, had the host kept up

    def later(self, other: Stamp) -> Stamp:
        due = max(self.due, other.due)
        return Stamp(due, due - max(self.due - self.lost, other.due - other.lost))


UNPACED = Stamp(0.0, 0.0)


# From the parent to a rank


class Host(NamedTuple):
    """A compiled program. It is started in place of Python, and turns into the launcher by itself."""

    path: str
    environment: Mapping[str, str]
    runner: tuple[str, ...]  # a module with `preload` and `run`, and the arguments of the first


class Script(NamedTuple):
    name: str  # a file's path, or with `is_module` a module's name
    arguments: tuple[str, ...] = ()
    is_module: bool = False
    host: Host | None = None
    runs_again: bool = False  # so what it reads from a pipe must be kept


class OneCall(NamedTuple):
    """The program of a scenario's collective. Its input and output stay in place, where the parent looks."""

    form: Form
    segment: str
    given: slice  # the input's bytes
    recipe: tuple[Any, ...] | None  # for generating them; None if they are there


Work = Script | OneCall | bytes  # the last is a pickled function with its arguments


class JobOrder(NamedTuple):
    number: int
    work: Work
    sizes: tuple[int, ...]  # of the nodes
    seed: int
    has_faults: bool
    direct: bool = False  # small messages need no grant: nothing paces, corrupts or verifies them
    # The rest is for users' code.
    cpu_cost: float = 0.0  # emulated seconds for a second of CPU time
    cores: int = 1  # for Python's libraries. A compiled program's doors see to its threads
    ops: Mapping[str, str] = {}  # each reduction's default
    wires: Sequence[str] = ()  # the collectives that have one
    feedback: bool = False  # some wire has error feedback
    eager_limit: int | None = None
    strict: bool = False
    library: str = ""  # the machine's
    transport: str = ""
    gpu: Gpu | None = None
    paced: bool = False  # the clock is the wall's
    hooks: Sequence[str] = ()
    folder: str = "."  # the working directory
    path: Sequence[str] = ()
    environment: Mapping[str, str] = {}
    logs: Sequence[str] = ()  # files for its standard output and error
    stdin: str = ""  # the file for its standard input; empty for the parent's own


class Attach(NamedTuple):
    segment: str
    size: int  # 0: let go of it


class Load(NamedTuple):
    program: int
    part: Part | None  # None: forget it


class Grant(NamedTuple):
    """Memory and a program for some consecutive calls of one form."""

    key: int
    uses: range
    call: int  # the first one's number, which its messages carry; the others follow on
    program: int
    segment: str
    offset: int
    stride: int
    copy_at: int = 0  # if not 0: leave a copy of the input this far on, for verification
    number: int = 0  # for stochastic rounding
    feedback: tuple[str, int] = ("", 0)  # the tensor's key, and how many calls it has had
    flipped: Sequence[int] = ()  # steps that a fault corrupts
    jitter: dict[int, float] | None = None  # by step
    not_before: float = 0.0  # on the host's clock


class Pacing(NamedTuple):
    due: float  # when the rank may go on
    dilation: float = 0.0  # 0 on the virtual clock
    slack: float = 0.0
    slowdowns: Sequence[Slowdown] = ()
    copies_overlap: bool = False


class Relayed(NamedTuple):
    """From a rank to the process of a switch that it hosts: the rank has begun this call."""

    grant: Grant
    use: int
    seed: int
    pacing: Pacing | None
    host: int


class Answer(NamedTuple):
    ticket: int
    value: Pacing | bool | str


class Found(NamedTuple):
    """An answer that is a Finding."""

    ticket: int
    fields: tuple[Any, ...]


class Passed(NamedTuple):
    call: int
    step: int
    moment: float
    put_off: float  # by the host's lateness


class Pause(NamedTuple):
    """The rank is so far ahead of the others that its reports and messages pile up."""

    seconds: float


class Nudge(NamedTuple):
    """Others wait for the reports that the rank holds."""


class Ping(NamedTuple):
    pass


class Fail(NamedTuple):
    error: EmuError


# From a rank to the parent. These are gathered, and sent in order.


class Ready(NamedTuple):
    rank: int
    pid: int


class Attached(NamedTuple):
    segment: str


class Join(NamedTuple):
    ticket: int


class Declare(NamedTuple):
    key: int
    form: Form


class Post(NamedTuple):
    """The rank enters a collective or a send."""

    ticket: int
    key: int
    use: int  # -1 for a message that has gone without a grant
    tag: int
    site: str
    compute: float  # before it
    waits: bool  # a Wait follows at once, and is left unsaid
    due: float
    terms: bytes | None = None  # pickled


class Listen(NamedTuple):
    """The rank posts a receive. With `open`, which message it gets depends on emulated time."""

    ticket: int
    key: int
    tag: int | None
    open: bool
    site: str
    compute: float
    waits: bool
    terms: bytes | None = None  # pickled


class Wait(NamedTuple):
    ticket: int
    compute: float


class Ask(NamedTuple):
    """The rank waits for the first of some calls or for a message, and needs to hear how that ends."""

    ticket: int
    calls: Sequence[int]
    pattern: Pattern | None
    timeout: float | None
    is_poll: bool
    site: str
    work: float = 0.0  # seconds that it computes meanwhile, in place of a timeout


class Explain(NamedTuple):
    """The rank's wait for a call has timed out, and it wants to know who waits for whom."""

    ticket: int
    call: int


class Cancel(NamedTuple):
    ticket: int
    receive: int


class Abandon(NamedTuple):
    ticket: int


class Free(NamedTuple):
    group: Communicator


class Nap(NamedTuple):
    """The rank will sleep on the host, and has reported that time as compute."""

    seconds: float


class Warn(NamedTuple):
    text: str


class Done(NamedTuple):
    """The rank has run a grant's calls, or as many as it will, with what its sockets counted."""

    call: int  # the grant's first
    started: int
    finished: int
    messages_sent: int
    bytes_sent: int
    messages_received: int
    bytes_received: int


class Flow(NamedTuple):
    """Asks the arbiter to let a step's bytes through: to its peer, or else through the node's memory."""

    call: int
    step: int
    is_message: bool
    size: float
    due: float


class Pulse(NamedTuple):
    pass


class Pong(NamedTuple):
    awaited: list[int]  # the ranks that its lanes wait for
    has_threads: bool  # users' code has other threads, which might still call


class Abort(NamedTuple):
    reason: str  # it follows the rank's name


# Between the parent and the launcher


class StartRanks(NamedTuple):
    sizes: tuple[int, ...]
    preload: Preload


class StartSwitch(NamedTuple):
    number: int  # past those of the ranks


class SendSignal(NamedTuple):
    rank: int
    number: int


class Guard(NamedTuple):
    """While a segment is guarded, the launcher removes it if the parent dies."""

    segment: str
    guarded: bool


class Exited(NamedTuple):
    rank: int
    code: int  # or minus a signal's number


class Refused(NamedTuple):
    reason: str
    started: int
