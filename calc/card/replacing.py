"""Ways to put something of ours in the place of torch's own."""

from collections.abc import Callable
from functools import wraps
from typing import Any


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """The decorated function takes the place of `owner.name`, and gets that as its first argument."""

    def decorate(replacement: Callable[..., Any]) -> None:
        usual = getattr(owner, name)

        @wraps(usual)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            return replacement(usual, *arguments, **keywords)

        setattr(owner, name, wrapper)

    return decorate


def replace(owner: Any, **functions: Callable[..., Any]) -> None:
    """Each name gets a function of its own, because dynamo refuses one function under two names."""
    for name, function in functions.items():
        setattr(owner, name, _named(function, name, owner.__name__))


def _named(function: Callable[..., Any], name: str, module: str) -> Callable[..., Any]:
    def replacement(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    replacement.__name__ = replacement.__qualname__ = name
    replacement.__module__ = module
    return replacement


def always(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def nothing(*_: Any, **__: Any) -> None:
    return None


def lookalike(real: type, make: Callable[..., Any]) -> type:
    """A class that stands for one of torch's C++ types, whose constructor can't be changed."""

    class Lookalike(type):
        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            return make(*arguments, **keywords)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, real)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return subclass is cls or issubclass(subclass, real)

        def __getattr__(cls, name: str) -> Any:
            return getattr(real, name)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is real

        def __hash__(cls) -> int:
            return hash(real)

    return Lookalike(real.__name__, (), {"__module__": "torch"})
