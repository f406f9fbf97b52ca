"""A frozen record of declared fields.

It is not a pydantic model: importing pydantic and building a schema take a third of the command's time, and the
fields' readers do the checking. It keeps a model's methods, and those that need pydantic load it when called.
"""

import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import FrozenInstanceError
from typing import Any, ClassVar, Self

from calc.scenario.fields import Declaration, FieldSpec

_TWINS: dict[type, Any] = {}


class _ModelFields:
    def __get__(self, _record: object, owner: type) -> dict[str, Any]:
        return _pydantic_twin(owner).model_fields


class Declared:
    """Its `__dict__` holds every field, and `model_fields_set` names those that were given."""

    __slots__ = ("__dict__", "__weakref__", "model_fields_set")
    model_fields_set: set[str]
    _specs: ClassVar[dict[str, FieldSpec]] = {}
    _defaults: ClassVar[dict[str, Any]] = {}
    model_fields = _ModelFields()

    def __init_subclass__(cls) -> None:
        declared = {name: value for name, value in vars(cls).items() if isinstance(value, Declaration)}
        own = {name: FieldSpec.of(name, cls.__annotations__[name], value) for name, value in declared.items()}
        cls._specs = cls._specs | own
        cls._defaults = {name: spec.default for name, spec in cls._specs.items()}
        for name in declared:
            delattr(cls, name)

    def _fill(self, values: Mapping[str, Any], given: set[str]) -> Self:
        object.__setattr__(self, "__dict__", {**self._defaults, **values})
        object.__setattr__(self, "model_fields_set", given)
        return self

    @classmethod
    def model_construct(cls, /, **values: Any) -> Self:
        """From values that are taken as they are."""
        return cls.__new__(cls)._fill(values, set(values))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """With `update` taken as it is."""
        values, update = deepcopy(vars(self)) if deep else vars(self), update or {}
        return self.__new__(type(self))._fill({**values, **update}, {*self.model_fields_set, *update})

    @classmethod
    def model_validate(cls, value: Any) -> Self:
        return value if isinstance(value, cls) else cls(**value)

    @classmethod
    def model_validate_json(cls, text: str | bytes) -> Self:
        return cls.model_validate(json.loads(text))

    @classmethod
    def model_json_schema(cls, **options: Any) -> dict[str, Any]:
        return _pydantic_twin(cls).model_json_schema(**options)

    def model_dump(self, **options: Any) -> dict[str, Any]:
        return self._as_twin().model_dump(**options)

    def model_dump_json(self, **options: Any) -> str:
        return self._as_twin().model_dump_json(**options)

    def _as_twin(self) -> Any:
        return _pydantic_twin(type(self)).model_construct(self.model_fields_set, **vars(self))

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, handler: Any) -> Any:
        """So that it can be a field of a caller's pydantic model."""
        from pydantic_core import core_schema

        twin = handler.generate_schema(_pydantic_twin(cls))
        dumped = core_schema.plain_serializer_function_ser_schema(cls._as_twin, return_schema=twin)
        return core_schema.no_info_plain_validator_function(
            cls.model_validate, json_schema_input_schema=twin, serialization=dumped
        )

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"{name} can't be changed. Make a new {type(self).__name__}.")

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"{name} can't be deleted.")

    def __getstate__(self) -> dict[str, Any]:
        """In pydantic's layout, which the pickles of 0.1.0 have."""
        return {"__dict__": vars(self), "__pydantic_fields_set__": self.model_fields_set}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._fill(state["__dict__"], state["__pydantic_fields_set__"])

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(vars(self).items())

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self)})"


def _pydantic_twin(record: type[Declared]) -> Any:
    return _TWINS.get(record) or _TWINS.setdefault(record, _new_twin(record))


def _new_twin(record: type[Declared]) -> Any:
    from pydantic import ConfigDict, Field, create_model

    fields: dict[str, Any] = {}
    for name, spec in record._specs.items():
        default = ... if spec.required else spec.default
        fields[name] = (
            spec.annotation,
            Field(default, title=spec.label, description=spec.help, ge=spec.low, le=spec.high),
        )
    settings = ConfigDict(extra="forbid", protected_namespaces=())
    return create_model(record.__name__, __config__=settings, __doc__=record.__doc__, **fields)
