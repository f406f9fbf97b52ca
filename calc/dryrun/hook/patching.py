"""Patches a module as it is imported, before any other module can take names from it."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

Patch = tuple[str, Callable[[Any], None]]  # a module's name, and what changes it


class Finder:
    """The `silenced` packages, where they are installed, give way to ones that accept anything and do nothing."""

    def __init__(self, patches: Sequence[Patch], silenced: Sequence[str]) -> None:
        self._patches, self._silenced = patches, silenced
        self._inside_silenced = tuple(f"{name}." for name in silenced)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith(self._inside_silenced):
            return ModuleSpec(name, _InertLoader(), is_package=True)  # type: ignore[arg-type]
        changes = [change for module, change in self._patches if module == name]
        if not changes and name not in self._silenced:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:  # A folder of logs named wandb has no loader, and is not the package.
            spec.loader = _PatchingLoader(spec.loader, changes) if changes else _InertLoader()
            if not changes:
                spec.submodule_search_locations = []
        return spec


class _PatchingLoader:
    def __init__(self, loader: Any, changes: list[Callable[[Any], None]]) -> None:
        self._loader, self._changes = loader, changes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for change in self._changes:
            change(module)


class _InertLoader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        def attribute(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            return inert()

        module.__version__, module.__getattr__ = "999", attribute


def inert(*_: Any, **__: Any) -> Any:
    from unittest.mock import MagicMock

    return MagicMock()


def hands_on_to_super(method: Any) -> bool:
    """Whether an override names both super and itself, and no backward pass of its own."""
    names = getattr(getattr(method, "__code__", None), "co_names", ())
    return "super" in names and method.__name__ in names and "backward" not in names


@contextmanager
def replaced(owner: Any, **values: Any) -> Iterator[None]:
    """Those of the attributes that this version of the library has."""
    before = {name: getattr(owner, name) for name in values if hasattr(owner, name)}
    for name in before:
        setattr(owner, name, values[name])
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


@contextmanager
def without_variables(*names: str) -> Iterator[None]:
    before = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(before)
