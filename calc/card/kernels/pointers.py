"""Which of its arguments a Triton kernel reads and writes, from its source. Where that is unclear, it does both."""

import ast
import builtins
import inspect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from textwrap import dedent
from typing import Any

_LOADS = ("load", "load_tensor_descriptor", "_experimental_descriptor_load")
_STORES = ("store", "scatter", "store_tensor_descriptor", "_experimental_descriptor_store")
_PRODUCTS = ("dot", "dot_scaled")
_NOT_ADDRESSES = ("dtype", "shape", "type")


@dataclass
class Uses:
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    has_product: bool = False


@cache
def uses_of(function: Any) -> Uses:
    """`function` is the one that `triton.jit` was given."""
    return _Reader(function, ()).uses


class _Reader:
    """Follows each argument into every variable that is computed from it, whatever the order and the branches."""

    def __init__(self, function: Any, callers: tuple[Any, ...]) -> None:
        self.uses, self._callers = Uses(), (*callers, function)
        self._scope = vars(builtins) | function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        self._parameters = list(inspect.signature(function).parameters)
        self._sources = defaultdict(set, {name: {name} for name in self._parameters})
        try:
            definition: Any = ast.parse(dedent(inspect.getsource(function))).body[0]
        except (OSError, SyntaxError):
            self.uses = Uses(set(self._parameters), set(self._parameters))
            return
        nodes = [node for statement in definition.body for node in ast.walk(statement)]
        self._follow([pair for node in nodes for pair in _assignments(node)])
        for node in nodes:
            if isinstance(node, ast.Call):
                self._see_call(node)

    def _follow(self, assignments: list[tuple[str, ast.AST]]) -> None:
        has_grown = True
        while has_grown:
            has_grown = False
            for name, value in assignments:
                if new := self._arguments_in(value) - self._sources[name]:
                    self._sources[name] |= new
                    has_grown = True

    def _arguments_in(self, *nodes: ast.AST) -> set[str]:
        """Those to which the expressions may point. What is loaded is a value, and no longer an address."""
        found: set[str] = set()
        for node in nodes:
            is_loaded = isinstance(node, ast.Call) and _last_name(node.func) in _LOADS
            if isinstance(node, ast.Name):
                found |= self._sources[node.id]
            elif not is_loaded and not (isinstance(node, ast.Attribute) and node.attr in _NOT_ADDRESSES):
                found |= self._arguments_in(*ast.iter_child_nodes(node))
        return found

    def _see_call(self, call: ast.Call) -> None:
        name, called = _last_name(call.func), self._resolved(call.func)
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        helper = getattr(called, "fn", None)
        if inspect.isfunction(helper) and not helper.__module__.startswith("triton."):
            self._see_helper(call, helper)
        elif name in _PRODUCTS:
            self.uses.has_product = True
        elif name in (*_LOADS, *_STORES) or name.startswith("atomic_"):
            # A descriptor has these as methods.
            pointer = [call.func] if called is None and self._arguments_in(call.func) else call.args[:1] or given
            if name not in _STORES:
                self.uses.read |= self._arguments_in(*pointer)
            if name not in _LOADS:
                self.uses.written |= self._arguments_in(*pointer)
        elif name.startswith("inline_asm") or (called is None and isinstance(call.func, ast.Name)):
            self._see_unknown(call)

    def _see_helper(self, call: ast.Call, helper: Any) -> None:
        if helper in self._callers or any(isinstance(argument, ast.Starred) for argument in call.args):
            self._see_unknown(call)
            return
        inner = _Reader(helper, self._callers)
        self.uses.has_product |= inner.uses.has_product
        named = [(keyword.arg, keyword.value) for keyword in call.keywords]
        for parameter, value in (*zip(inner._parameters, call.args, strict=False), *named):
            if parameter in inner.uses.read:
                self.uses.read |= self._arguments_in(value)
            if parameter in inner.uses.written:
                self.uses.written |= self._arguments_in(value)

    def _see_unknown(self, call: ast.Call) -> None:
        given = self._arguments_in(*call.args, *call.keywords)
        self.uses.read |= given
        self.uses.written |= given

    def _resolved(self, node: ast.AST) -> Any:
        """What a dotted name stands for, or None if it starts with one of the kernel's variables."""
        if isinstance(node, ast.Attribute):
            owner = self._resolved(node.value)
            return None if owner is None else getattr(owner, node.attr, None)
        return self._scope.get(node.id) if isinstance(node, ast.Name) and not self._sources[node.id] else None


def _assignments(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    if isinstance(node, ast.Assign):
        targets, value = node.targets, node.value
    elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value:
        targets, value = [node.target], node.value
    elif isinstance(node, ast.For | ast.comprehension):
        targets, value = [node.target], node.iter
    else:
        return
    for target in targets:
        yield from ((part.id, value) for part in ast.walk(target) if isinstance(part, ast.Name))


def _last_name(node: ast.AST) -> str:
    return getattr(node, "attr", getattr(node, "id", ""))
