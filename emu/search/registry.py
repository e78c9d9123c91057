"""Finds an algorithm by its collective and name, and checks the parameters that were given for it.

Every module in a collective's folder, or in any_collective/, is an algorithm, and the first line of its
docstring is its summary. It has a function of the module's name. It may also have
`choose(context, *, parameters...) -> Choice`, which is then called once, before any rank is recorded.
Without one, `symmetry(context)` may give what would be `Choice.symmetry`. `ranges(context)` lists the values
of each parameter that are worth trying, and `suits(context)` can keep it out of a search.
"""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from emu.common.names import nearest, plain
from emu.errors import ScenarioError
from emu.schedule import user_code
from emu.schedule.collectives import COLLECTIVES
from emu.search.context import Choice, Context

_signature = lru_cache(maxsize=128)(inspect.signature)  # a program asks again for each new size of a call


@cache
def _modules(collective: str) -> dict[str, str]:
    """The module of each of a collective's algorithms, the default first."""
    found = {
        module.name: f"emu.algorithms.{folder}.{module.name}"
        for folder in (collective, "any_collective")
        for module in pkgutil.iter_modules([str(Path(__file__).parents[1] / "algorithms" / folder)])
    }
    return {COLLECTIVES[collective].default: ""} | found


def names(collective: str = "allreduce") -> list[str]:
    """The built-in algorithms of a collective."""
    return list(_modules(collective))


@dataclass(frozen=True)
class Algorithm:
    """What the user asked for: a function, and the parameters given for it."""

    collective: str
    name: str
    function: Callable[..., Any]
    spelling: str  # what finds it again: its name, `file.py:function` or `file.xml`
    module: ModuleType | None = field(default=None, compare=False)  # of a built-in one
    given: dict[str, Any] = field(default_factory=dict, compare=False)
    label: str = field(default="", compare=False)
    _given_text: str = ""  # `given` may hold lists, which have no hash
    _choice: Choice | None = field(default=None, compare=False)

    @classmethod
    def of(cls, asked: Any, collective: str = "allreduce") -> Algorithm:
        """From a name, `file.py:function`, `file.xml`, a function, or a table of `name` and parameters."""
        asked, label, given = _unpack(asked)
        bare = _find(asked, collective)
        given = bare._known(given)
        settings = {key: _shown(value) for key, value in given.items()}
        if bare.module and "between" in given:  # so that a slip there is found before anything runs
            settings["between"] = cls.of(given["between"], collective).label
        listed = ", ".join(f"{key}={value}" for key, value in settings.items())
        label = str(label or (f"{bare.name}({listed})" if given else bare.name))
        return cls(
            collective, bare.name, bare.function, bare.spelling, bare.module, given, label, repr(given)
        )

    @property
    def built_in(self) -> bool:
        """Whether none of it is a user's code, which may read variables that change."""
        inner = self.given.get("between")
        return bool(self.module) and (inner is None or Algorithm.of(inner, self.collective).built_in)

    @property
    def summary(self) -> str:
        text = (inspect.getdoc(self.module or self.function) or "").partition("\n")[0]
        return text.partition(": ")[2] or text

    @property
    def tunes(self) -> bool:
        """Whether its schedule can depend on the machine."""
        return bool(self.module) and self.function.__name__ == "choose"

    @property
    def parameters(self) -> dict[str, Any]:
        """Those that a user may set, with their defaults: all after (world, data), or after the context."""
        every = list(_signature(self.function).parameters.values())
        leading, told = every[: 1 if self.tunes else 2], COLLECTIVES[self.collective].arguments
        return {
            p.name: p.default
            for p in every
            if p.kind == p.KEYWORD_ONLY or (p.kind == p.POSITIONAL_OR_KEYWORD and p not in leading)
            if p.name not in told
        }

    @property
    def _takes_any(self) -> bool:
        return any(p.kind == p.VAR_KEYWORD for p in _signature(self.function).parameters.values())

    def with_parameter(self, key: str, value: Any) -> Algorithm:
        return Algorithm.of({"name": self.spelling, **self.given, key: value}, self.collective)

    def without(self, key: str) -> Algorithm:
        others = {other: value for other, value in self.given.items() if other != key}
        return Algorithm.of({"name": self.spelling, **others}, self.collective)

    def settled(self, choice: Choice) -> Algorithm:
        """With its choice made once and for all."""
        return replace(self, _choice=choice)

    def suits(self, context: Context) -> bool:
        """Whether it competes on this machine without being named."""
        return getattr(self.module, "suits", lambda context: True)(context)

    def choose(self, context: Context) -> Choice:
        if self._choice:
            return self._choice
        if self.tunes:
            try:
                return self.function(context, **self.given)
            except ScenarioError as error:
                named = str(error).startswith(self.name)
                raise type(error)(str(error) if named else f"{self.name}: {error}") from None
        shown = {key: _shown(value) for key, value in (self.parameters | self.given).items()}
        function = self.function if self.module else user_code.quiet(self.function)
        symmetry = getattr(self.module, "symmetry", lambda context: None)(context)
        return Choice(partial(function, **self.given), shown, trusted=bool(self.module), symmetry=symmetry)

    def ranges(self, context: Context) -> dict[str, Sequence[Any]]:
        """For each parameter that was left open: the values worth trying."""
        declared: dict[str, Sequence[Any]] = getattr(self.module, "ranges", lambda context: {})(context)
        return {key: values for key, values in declared.items() if key not in self.given}

    def _known(self, given: dict[str, Any]) -> dict[str, Any]:
        """The parameters, spelt as the function spells them."""
        name, function = self.name, self.function
        try:
            signature = _signature(function)
        except ValueError:
            raise ScenarioError(f"{name} is not a Python function of (world, data)") from None
        spelt, known = {plain(key): key for key in self.parameters}, {}
        told = COLLECTIVES[self.collective].arguments
        for key, value in given.items():
            if plain(key) in told:
                raise ScenarioError(f"{name}: {key} belongs to the call. Set it beside the algorithm.")
            if plain(key) not in spelt and not self._takes_any:
                raise ScenarioError(f'{name} has no parameter "{key}". {nearest(key, spelt.values())}')
            known[spelt.get(plain(key), key)] = value
        if len(known) < len(given):
            raise ScenarioError(f"{name}: a parameter is given twice. Case is ignored, and - equals _.")
        try:
            arguments = dict.fromkeys(signature.parameters.keys() & told)
            signature.bind(*[None] * (1 if self.tunes else 2), **known, **arguments)
        except TypeError as error:
            raise ScenarioError(f"{name} cannot be called as {name}(world, data, ...): {error}") from None
        # The body of such a function would never run, and the checker would blame an empty schedule.
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise ScenarioError(
                f"{name} must be a plain function, without yield or async: its calls only record"
            )
        return known


def takes(asked: Any, collective: str, parameter: str) -> bool:
    """Whether an algorithm, given as for `Algorithm.of`, has this parameter."""
    bare = _find(_unpack(asked)[0], collective)
    return parameter in map(plain, bare.parameters) or (bare._takes_any and not bare.module)


def _unpack(asked: Any) -> tuple[Any, Any, dict[str, Any]]:
    """What names the algorithm, its label if it has one, and its parameters."""
    if not isinstance(asked, Mapping):
        return asked, None, {}
    given = dict(asked)
    if not all(isinstance(key, str) for key in given):
        raise ScenarioError(f"the keys of an algorithm's table are names, and {asked!r} has others")
    own = {plain(key): given.pop(key) for key in list(given) if plain(key) in ("name", "label")}
    if "name" not in own:
        raise ScenarioError('an algorithm\'s table needs a name, as { name = "ring" }')
    return own["name"], own.get("label"), given


def _find(asked: Any, collective: str) -> Algorithm:
    if callable(asked):
        name = getattr(getattr(asked, "func", asked), "__name__", "algorithm")
        return Algorithm(collective, name, asked, name)
    if not isinstance(asked, str):
        raise ScenarioError(f"an algorithm is a name, a table or a function, not {asked!r}")
    if user_code.is_msccl(asked):
        from emu.schedule.msccl.lanes import load

        return Algorithm(collective, Path(asked).stem, load(Path(asked), COLLECTIVES[collective]), asked)
    if user_code.is_reference(asked):
        return Algorithm(collective, asked.rpartition(":")[2], user_code.load(asked), asked)
    name, modules = plain(asked), _modules(collective)
    if name not in modules:
        raise ScenarioError(f'there is no algorithm "{asked}" for {collective}. {nearest(name, modules)}')
    module = import_module(modules[name])
    return Algorithm(collective, name, getattr(module, "choose", None) or getattr(module, name), name, module)


def _shown(value: Any) -> Any:
    if isinstance(value, str | int | float | bool | None):
        return value
    if hasattr(value, "tolist"):
        return _shown(value.tolist())
    if isinstance(value, list | tuple):
        return [_shown(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _shown(item) for key, item in value.items()}
    return getattr(value, "__name__", None) or repr(value)
