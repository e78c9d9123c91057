"""Which library and transport a machine has, and which a call pays for."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from emu.software.libraries import LIBRARIES, MPIS, NONE, ON_GPUS, Habits
from emu.software.protocols import AS_FITTED, Protocols
from emu.software.transports import TRANSPORTS, US


@dataclass(frozen=True)
class Stack:
    """The software under one call."""

    library: str
    transport: str
    figures: dict[str, float] = field(default_factory=dict)  # for the keys of `[cluster]` that are unstated
    memory_load: float = 0.0
    protocols: Protocols | None = None
    habits: Habits = field(default_factory=Habits)
    fitted: bool = False  # whether its costs are inside figures that a calibration fitted

    @property
    def through_kernel(self) -> bool:
        return bool(self.memory_load) and TRANSPORTS[self.transport].through_kernel

    @property
    def ideal(self) -> bool:
        return self.library == NONE

    def describe(self) -> str:
        """For a heading."""
        if not self.ideal:
            return f"{self.library} over {self.transport}"
        if self.fitted:
            return "software as calibrated"
        return f"no library, over {self.transport}" if self.memory_load else "ideal (library = none)"


@dataclass(frozen=True)
class Installed:
    """What a scenario says of its software, or what follows from its hardware."""

    library: str = NONE
    transport: str = "tcp"
    names_library: bool = False
    names_transport: bool = False
    has_gpus: bool = False
    from_preset: bool = False
    ampere: bool = False  # whether the GPUs are of that generation
    fitted: bool = False  # by a calibration from before there were libraries
    fitted_with_nccl: bool = False
    asked: str | None = None  # the library that a call runs, if it is not the machine's

    @property
    def on_real_cpus(self) -> bool:
        """Whether the ranks' cores are those of a CPU, and not the ideal ones of the keys' defaults."""
        return self.library != NONE and not self.has_gpus

    def inside_the_figures(self, with_nccl: bool) -> Installed:
        """For a calibrated scenario. One that names no library has its software in the fitted figures."""
        if self.names_library:
            return self
        return replace(self, library=NONE, from_preset=False, fitted=True, fitted_with_nccl=with_nccl)

    def running(self, asked: str | None) -> Installed:
        """For a call of the library `asked`. It pays for that one, if the scenario lets it and it can run."""
        if asked in ON_GPUS:
            asked = self.library_for(asked)
        stays = self.names_library or self.library == NONE or (asked in ON_GPUS and not self.has_gpus)
        is_other = asked in LIBRARIES and asked != self.library
        return replace(self, asked=asked if is_other and not stays else None)

    def library_for(self, asked: str | None) -> str:
        """The one that chooses a program's algorithms, where the program has `asked` for one."""
        if asked is None or self.names_library:
            return self.library
        if asked == "mpi":
            return self.library if self.library in MPIS else "mpich"
        return "rccl" if (asked, self.library) == ("nccl", "rccl") else asked

    def stack(self) -> Stack:
        name = self.asked or self.library
        if name == NONE:
            return self._without_library()
        library = LIBRARIES[name]
        network = self.transport if self.names_transport else library.transport or self.transport
        figures = library._asdict() | TRANSPORTS[network]._asdict()
        figures["message_overhead"] += library.message_overhead
        for key in ("call_overhead", "sync_overhead") if self.ampere else ():
            figures[key] *= library.habits.on_ampere
        figures = {key: figures[key] for key in FIGURES}
        load = TRANSPORTS[network].memory_load
        return Stack(name, network, figures, load, library.protocols, library.habits)

    def _without_library(self) -> Stack:
        transport = TRANSPORTS[self.transport]
        if self.fitted_with_nccl:
            figures = {"handshake": 1 * US, "link_share": 0.8, "network_share": 0.96}
            return Stack(NONE, self.transport, figures, protocols=AS_FITTED, fitted=True)
        figures = {}
        if self.from_preset:  # the keys' defaults are those of a slow network, which this one is not
            figures = {"latency": transport.latency, "message_overhead": 0.0, "sync_overhead": 0.0}
        if not self.names_transport:
            return Stack(NONE, self.transport, figures, fitted=self.fitted)
        figures |= {key: value for key, value in transport._asdict().items() if key in FIGURES}
        return Stack(NONE, self.transport, figures, transport.memory_load)


DELAYS = (
    *("latency", "handshake", "message_overhead", "message_gap"),
    *("sync_overhead", "call_overhead", "copy_overhead"),
)
FIGURES = (*DELAYS, "network_share", "link_share", "passes")
