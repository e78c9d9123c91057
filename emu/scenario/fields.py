"""What the tables of a scenario are made of.

Their modules leave annotations unquoted: pydantic would have to compile each key's text at every start.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, Self, TypeVar

import pydantic
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetPydanticSchema,
    ValidationError,
    WithJsonSchema,
)

from emu.common import units
from emu.common.names import nearest, plain
from emu.errors import ScenarioError

T = TypeVar("T")
# Untyped, since a default is written as a user would write it ("10 us"), not as it is held.
Field: Callable[..., Any] = pydantic.Field


def reader(read: Callable[[Any], Any]) -> BeforeValidator:
    """A validator from a function that raises ScenarioError."""

    def validate(value: Any) -> Any:
        try:
            return read(value)
        except ScenarioError as error:
            raise ValueError(str(error)) from None

    return BeforeValidator(validate)


def tables(read: Callable[[Any], Any], json_schema: dict[str, Any]) -> GetPydanticSchema:
    """For a key whose tables `read` checks itself. Their models are then built only if a scenario has any."""
    checked = Annotated[Any, reader(read), WithJsonSchema(json_schema)]
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(checked))


def _whole(value: Any) -> Any:
    if isinstance(value, bool) or (isinstance(value, str) and not value.strip().isdigit()):
        raise ScenarioError(f"must be a whole number, not {value!r}")
    if isinstance(value, list):
        raise ScenarioError(
            f"must be one whole number. To try each of {value}, put the key under [sweep], "
            "or write sweep. before its name in --set."
        )
    return value


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def _quantity(kind: str, types: Any = "string") -> WithJsonSchema:
    return WithJsonSchema({"type": types, "title": kind})


Time = Annotated[float, reader(units.parse_time), _quantity("time")]
Moment = Annotated[float, reader(partial(units.parse_time, zero=True)), _quantity("time")]
Rate = Annotated[float, reader(units.parse_rate), _quantity("rate")]
Size = Annotated[int, reader(units.parse_size), _quantity("size", ["string", "integer"])]
Speed = Annotated[float, reader(units.parse_speed), _quantity("speed")]
Count = Annotated[int, Field(ge=1), reader(_whole)]
Index = Annotated[int, Field(ge=0), reader(_whole)]
Factor = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Name = BeforeValidator(lambda value: plain(value) if isinstance(value, str) else value)
PerNode = Annotated[list[T], Field(min_length=1), BeforeValidator(_listed)]  # one value, or one per node


class Section(BaseModel):
    """One table. Defaults are written as a user would write them, so that a result can repeat them."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, defer_build=True)

    paths: ClassVar[tuple[str, ...]] = ()  # keys that may name a file, which `locate` is asked about
    lists_sweep: ClassVar[bool] = False
    list_keys: ClassVar[tuple[str, ...]] = ()  # keys whose one value is a list: a list of lists sweeps
    whole_keys: ClassVar[tuple[str, ...]] = ()  # keys that only `[sweep]` sweeps

    @classmethod
    def read(cls, raw: Mapping[str, Any], table: str) -> Self:
        given = {}
        for key, value in raw.items():
            if plain(key) not in cls.model_fields:
                raise ScenarioError(f"{table}.{key}: unknown key. {nearest(key, cls.model_fields)}")
            if value is not None:
                given[plain(key)] = value
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise ScenarioError(_explain(error, table)) from None

    @classmethod
    def filled(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        """`raw` with every default that applies."""
        fields = cls.model_fields.items()
        defaults = {key: f.default for key, f in fields if not f.is_required() and f.default is not None}
        return defaults | dict(raw)

    @classmethod
    def names_file(cls, key: str, value: str) -> bool:
        """Whether this value of one of `paths` is a path, to be taken from the scenario's folder."""
        return True


def _explain(error: ValidationError, table: str) -> str:
    first = error.errors()[0]
    key = ".".join([table, *(part for part in first["loc"][:1] if isinstance(part, str))])
    if first["type"] == "value_error":
        return f"{key}: {first['ctx']['error']}"
    if first["type"] == "missing":
        return f"{key}: this key is needed"
    message = first["msg"].replace("Input should be", "must be").replace("a valid ", "of type ")
    return f"{key}: {message}, not {first['input']!r}"
