"""A script's calls. Its own functions are entered, a library's are recorded, and any other may change what it gets."""

import ast
from collections.abc import Mapping
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from typing import Any

from calc.configs.findings import AUTO
from calc.configs.sources.python_libraries import ENTRY_POINTS, RUN_ANY_CODE, is_library, only_reads, package_of_builtin
from calc.configs.sources.python_objects import (
    ANY_KEY,
    Call,
    Function,
    Namespace,
    Scope,
    Unknown,
    choices,
    either,
    fields_of,
    has_known_length,
    name_of,
)
from calc.configs.sources.python_operators import CASTS, bounded, part_of, spread
from calc.configs.sources.python_options import Flags
from calc.configs.sources.python_values import Evaluator

_MAX_LOOPS = 3  # each multiplies the work
_HF_PARSES = ("parse_args_into_dataclasses", "parse_args_and_config", "parse_json_file", "parse_yaml_file")
_ONLY_READ = ("items", "keys", "values", "copy", "index", "count", "get", "join", "format", "to_dict")
_CHANGE_THEIR_OWNER = ("set_", "setdefault", "update", "pop", "clear", "append", "extend", "add", "remove", "__")
_CHANGES_ACCESS = ("__getattr__", "__getattribute__", "__setattr__", "__new__")
_HOLD_THEIR_ARGUMENTS = ("builtins", "copy", "dataclasses", "functools", "itertools", "typing", "tqdm", "omegaconf")


class Script(Evaluator):
    """`given` are the flags of the command that runs it."""

    def __init__(self, tree: ast.Module, given: Mapping[str, Any] | None, environment: dict[str, Any]) -> None:
        super().__init__(environment)
        self.calls: list[Call] = []
        self.flags = Flags(given)
        self.options: dict[str, Any] = {}  # every argument that it declares, with its value
        self.parsed = Namespace(self.options)  # and as the script has changed them since
        self.parsed_configs: list[Call] = []  # the libraries' own dataclasses, which the command fills
        self._uncalled: dict[ast.AST, Function] = {}
        self._active: list[ast.AST] = []
        self._deferred = _generators(tree)
        self.block(tree.body, self.module)
        # Where nothing was set up, a function that was never called is the entry point.
        while self._uncalled and not any(call.is_trainer for call in self.calls):
            first = min(self._uncalled, key=lambda node: getattr(node, "name", "") not in ("main", "train"))
            self._enter(self._uncalled[first], [], {}, from_flags=True)

    def define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef, scope: Scope) -> Any:
        value: Any
        if isinstance(node, ast.ClassDef):
            value = self._class(node, scope)
        else:
            signature = node.args
            names = [argument.arg for argument in (*signature.posonlyargs, *signature.args)]
            defaults: dict[str, ast.expr | None] = dict(zip(names[::-1], signature.defaults[::-1], strict=False))
            defaults |= zip((argument.arg for argument in signature.kwonlyargs), signature.kw_defaults, strict=True)
            value = Function(node, scope, {name: self.value(given, scope) for name, given in defaults.items() if given})
            if not isinstance(node, ast.Lambda):
                self._uncalled[node] = value
        for source in reversed(getattr(node, "decorator_list", ())):
            decorator, name = self.value(source, scope), name_of(getattr(source, "func", source))
            is_plain_one = name in ("dataclass", "staticmethod", "property") or is_library(
                getattr(decorator, "package", "")
            )
            if not is_plain_one or name.endswith(("cache", "cached_property")):
                value = Unknown(getattr(node, "name", ""), (value, decorator))
        return value

    def _class(self, node: ast.ClassDef, scope: Scope) -> Any:
        bases, body = [self.value(base, scope) for base in node.bases], Scope(scope, self.branch)
        self.block(node.body, body)
        parents = tuple(base for base in bases if isinstance(base, Namespace))
        foreign = [base for base in bases if isinstance(base, Unknown)] + [b for own in parents for b in own.bases]
        fields = {name: default for parent in parents[::-1] for name, default in (parent.fields or {}).items()}
        for name in (name_of(line.target) for line in node.body if isinstance(line, ast.AnnAssign)):
            fields[name] = body.names.get(name, Unknown(name))
        own = Namespace(self.made(dict(body.names)), parents, fields, tuple(foreign[:8]))
        around = Scope(scope, self.branch, {"__class__": own})
        for name, value in body.names.items():
            if isinstance(value, Function):  # a method sees the names around its class, and not the class's own
                own.values[name] = replace(value, scope=around) if value.scope is body else value
        has_setter = any(name_of(one) == "setter" for line in node.body for one in getattr(line, "decorator_list", ()))
        is_odd = (
            has_setter
            or node.keywords
            or body.names.keys() & set(_CHANGES_ACCESS)
            or any(base.reach for base in foreign)
        )
        return Unknown(node.name, (own,)) if is_odd else own

    def enter(self, function: Function) -> Any:
        return self._enter(function, [], {})

    def hand_over(self, *values: Any) -> None:
        self._call_methods([one for value in values for one in choices(value)])
        for function in self.forget(*values):
            if function.node not in self._active:
                self._call_back(function, {}, keeps_defaults=False)

    def _call_methods(self, values: list[Any], name: str = "") -> None:
        for instance in (value for value in values if isinstance(value, Namespace) and value.fields is None):
            methods = instance.methods()
            if not any(method.node in self._active for method in methods.values()):
                for method in (method for key, method in methods.items() if name in (key, "")):
                    self._call_back(method, {}, keeps_defaults=False)

    def _call_back(self, function: Function, keywords: dict[str, Any], keeps_defaults: bool) -> Any:
        """Other code may call it any number of times, with arguments of its own."""
        unseen, results = {} if keeps_defaults else {ANY_KEY: Unknown()}, []
        self.repeatedly(lambda: results.append(self._enter(function, [], keywords | unseen)))
        return Unknown(reach=tuple(results))

    def _pass_over(self, function: Function, *handed: Any) -> Unknown:
        """For a call that is too deep to follow. It may change all that it is handed, or that its text names."""
        named, pending, seen = list(handed), [function], set()
        while pending:
            function = pending.pop()
            for part in ast.walk(function.node) if function.node not in seen else ():
                self.spend()
                for name in part.names if isinstance(part, ast.Global | ast.Nonlocal) else ():
                    holder = self.module if isinstance(part, ast.Global) else function.scope.holder_of(name)
                    self.blur(holder.names, name)
                if isinstance(part, ast.Name):
                    named.append(value := function.scope.holder_of(part.id).names.get(part.id))
                    pending += self.forget(value)
            seen.add(function.node)
        self.forget(*handed)
        return Unknown(reach=tuple(value for value in named if not isinstance(value, Function)))

    def _enter(self, function: Function, given: list[Any], keywords: dict[str, Any], from_flags: bool = False) -> Any:
        node, signature, arguments = function.node, function.node.args, [*function.bound, *given]
        self._uncalled.pop(node, None)
        if node in self._active or self.loops > _MAX_LOOPS:
            return self._pass_over(function, *arguments, *keywords.values())
        positional = [argument.arg for argument in (*signature.posonlyargs, *signature.args)]
        names = [*positional, *(argument.arg for argument in signature.kwonlyargs)]
        scope = Scope(function.scope, self.branch, {name: function.defaults.get(name, Unknown(name)) for name in names})
        if from_flags:
            self.flags.declared |= function.defaults.keys()
            self.options |= {name: self.flags.value(name, value) for name, value in function.defaults.items()}
            scope.names |= {"args": self.parsed} if "args" in names and self.options else {}
            scope.names |= {name: self.options[name] for name in names if name in self.options}
        if ANY_KEY in keywords or not has_known_length(arguments):
            reach = (*arguments, keywords.get(ANY_KEY))
            scope.names = {name: Unknown(name, (*reach, scope.names[name])) for name in names}
        scope.names |= zip(positional, arguments if has_known_length(arguments) else function.bound, strict=False)
        scope.names |= {name: value for name, value in keywords.items() if name in names}
        if signature.vararg:
            scope.names[signature.vararg.arg] = self.made(
                arguments[len(positional) :] if has_known_length(arguments) else arguments
            )
        if signature.kwarg:
            scope.names[signature.kwarg.arg] = self.made(
                {name: value for name, value in keywords.items() if name not in names}
            )
        self.made(scope.names)
        body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
        self._active.append(node)
        is_deferred = node in self._deferred
        with self.maybe() if is_deferred else nullcontext():
            returns = self.block(body, scope)
        self._active.pop()
        return either([*scope.returned, *([Unknown(reach=(function,))] if is_deferred else [] if returns else [None])])

    def call(self, node: ast.Call, scope: Scope) -> Any:
        source, name = getattr(node.func, "value", None), name_of(node.func)
        owner: Any = NotImplemented
        if isinstance(source, ast.Call) and name_of(source.func) == "super" and name:
            callee = self._inherited(name, scope)
        elif source and name:
            owner = self.value(source, scope)
            callee = self.attribute(owner, name, name_of(source))
        else:
            callee = self.value(node.func, scope)
        arguments, keywords = self.items(node.args, scope), self.made(dict[str, Any]())
        for keyword in node.keywords:
            value = self.value(keyword.value, scope)
            more = (
                {keyword.arg: value} if keyword.arg else value if isinstance(value, dict) else {ANY_KEY: part_of(value)}
            )
            keywords |= {str(key): item for key, item in more.items()}
        if isinstance(callee, Function):
            # A decorator of click's or Hydra's supplies the arguments.
            is_command = bool(callee.decorators & {"command", "option", "main"}) and not (arguments or keywords)
            return self._enter(callee, arguments, keywords, from_flags=is_command)
        if isinstance(callee, Namespace) and callee.fields is not None:
            return self._instance(callee, arguments, keywords)
        package, spelling = getattr(callee, "package", ""), getattr(callee, "spelling", "")
        if isinstance(callee, Unknown) and not callee.reach and owner is NotImplemented:
            name = spelling.rpartition(".")[2]  # as it is called where it was imported from
            package = package or package_of_builtin(spelling)
        is_own = any(isinstance(one, Function | Namespace) for one in choices(callee))
        owner_name = spelling.split(".")[-2] if package and "." in spelling else name_of(source)
        call = Call(name, "" if owner is NotImplemented else owner_name, package, arguments, keywords, self.branch)
        call.line = node.lineno
        if not is_own and (value := self._understood(call, owner, spelling, scope)) is not NotImplemented:
            return value
        return self._foreign(call, callee, owner, is_own)

    def _inherited(self, name: str, scope: Scope) -> Any:
        """`super().name`. A library's `__init__` is a call of its class."""
        kind, own = (scope.holder_of(key).names.get(key) for key in ("__class__", "self"))
        if not isinstance(kind, Namespace) or len(kind.parents) > 1:
            return Unknown(name, (own,))
        if (found := kind.parents[0].find(name) if kind.parents else NotImplemented) is not NotImplemented:
            return replace(found, bound=(own,)) if isinstance(found, Function) else Unknown(name, (found, own))
        base = kind.bases[-1] if kind.bases else Unknown("object", package="builtins")
        return base if name == "__init__" else Unknown(name, package=base.package)

    def _foreign(self, call: Call, callee: Any, owner: Any, is_own: bool) -> Any:
        handed = (*call.arguments, *call.keywords.values())
        if call.name == "train" and any(other.is_trainer for other in self.calls):
            for config in (other for other in self.calls if other.is_config):
                config.trained_with.append(
                    {
                        key: copy(value) if type(value) in (dict, list) else value
                        for key, value in config.keywords.items()
                    }
                )
        if is_library(call.package) and call.package not in _HOLD_THEIR_ARGUMENTS:
            changes_owner = call.name.startswith(_CHANGE_THEIR_OWNER)
        else:
            changes_owner = call.name not in _ONLY_READ
        if changes_owner and not (isinstance(owner, Call) and not owner.is_config):
            self._call_methods(self.reach(owner), call.name)
            self.forget(owner)
        if is_own or not (only_reads(call.package, call.name) or (call.name in _ONLY_READ and not call.package)):
            called = self.reach(callee) if owner is NotImplemented or isinstance(owner, Namespace) or is_own else []
            functions = [one for one in called if isinstance(one, Function)]
            unseen = {ANY_KEY: Unknown(reach=handed)}
            results = [self._call_back(one, unseen, keeps_defaults=True) for one in functions]
            self.hand_over(*handed, *(one for one in called if not isinstance(one, Function)))
            call.package = ""
        else:
            # A library calls a function with its rows, and with `fn_kwargs`; `partial` and `spawn` give it anything.
            given, passed = dict(call.keywords), call.keywords.get("fn_kwargs", {})
            spread(given, passed)
            simple = call.is_trainer or (len(call.arguments) < 2 and not given.keys() & {"args", "kwargs"})
            functions = _functions_among(handed)
            given = {} if call.is_trainer else given
            unseen = {} if simple else {ANY_KEY: Unknown(reach=handed)}
            results = [self._call_back(one, given | unseen, keeps_defaults=True) for one in functions]
        self.calls.append(call)
        holds = not call.package or call.package in _HOLD_THEIR_ARGUMENTS
        if (
            holds
            and not only_reads("", call.name)
            and (result := Unknown(call.name, (callee, owner, *handed, *results))).reach
        ):
            return result
        return call

    def _understood(self, call: Call, owner: Any, spelling: str, scope: Scope) -> Any:
        """The few functions whose effect we know. NotImplemented for any other."""
        name, arguments, keywords = call.name, call.arguments, call.keywords
        if name == "getenv":
            owner, name = self.environment, "get"
        is_builtin = owner is NotImplemented and spelling == name
        match name, arguments:
            case "get" | "setdefault", [str(key), *default] if isinstance(owner, dict) and ANY_KEY not in owner:
                unset = keywords.get("default", Unknown(key) if owner is self.environment else None)
                if key not in owner and name == "setdefault":
                    self.write(owner, key, next(iter(default), unset))
                return owner.get(key, next(iter(default), unset))
            case "update", [] | [dict()] if isinstance(owner, dict):
                changed = dict(owner)
                for more in (*arguments, keywords):
                    spread(changed, more)
                for key in (key for key in changed if changed[key] is not owner.get(key, NotImplemented)):
                    self.write(owner, key, changed[key])
            case "pop", [str(key), *_] if isinstance(owner, dict):
                self.blur(owner, key)
                return owner[key]
            case "lower" | "strip" | "split", _ if isinstance(owner, str) and not keywords:
                return bounded(getattr(owner, name), *arguments)
            case _, [_, *_] if is_builtin and name in CASTS and not keywords:
                return bounded(CASTS[name], *arguments)
            case "dict", [] if is_builtin:
                return keywords
            case "setattr", [holder, key, value] if is_builtin:
                self.store(holder, key, value)
            case "getattr", [Unknown(spelling="torch"), dtype, *_]:
                return dtype
            case "vars", [Namespace() | Call() as holder]:
                return fields_of(holder)
            case "asdict", [Namespace() as holder] if all(not self.reach(one) for one in holder.values.values()):
                return self.made(dict(holder.values))
            case "globals", [] if is_builtin:
                return self.module.names
            case "locals" | "vars", [] if is_builtin:
                return part_of(scope.names)
            case _ if is_builtin and name in RUN_ANY_CODE:
                self.forget(*(arguments[1:] or (scope.names, self.module.names)))
                return Unknown(name)
            case "load_dotenv" | "putenv", _:
                self.forget(self.environment)
            case "replace", [Call(is_config=True) as config] if (
                owner is NotImplemented or call.package == "dataclasses"
            ):
                changed = self.made(dict(config.keywords))
                spread(changed, keywords)
                self.calls.append(replace(config, keywords=changed, branch=self.branch, trained_with=[]))
                return self.calls[-1]
            case "field" | "Field" | "Option", _ if owner is NotImplemented or call.package:
                return keywords.get("default", keywords.get("default_factory", next(iter(arguments), Unknown())))
            case "is_bf16_supported" | "is_bfloat16_supported", _:
                return AUTO  # the card decides
            case "is_available", [] if spelling.endswith("cuda.is_available"):
                return True
            case _, [Function() as entry] if spelling in ENTRY_POINTS:
                return self._enter(entry, [], {}, from_flags=True)
            case _:
                return self._of_a_parser(call, owner)
        return None

    def _of_a_parser(self, call: Call, parser: Any) -> Any:
        name, arguments, keywords = call.name, call.arguments, call.keywords
        if name == "ArgumentParser":
            call.arguments = [self.options]  # so that code which gets the parser may change its defaults
        elif name in ("add_argument", "option") and arguments and all(isinstance(flag, str) for flag in arguments):
            self.write(self.options, *self.flags.argument(arguments, keywords))
            return None
        elif name == "set_defaults":
            for key in list(self.options if ANY_KEY in keywords else keywords):
                self.blur(self.options, key)
            return None
        elif name in ("parse_args", "parse_known_args") or name in _HF_PARSES:
            is_the_commands = not self.arguments and all(one in (None, []) for one in arguments)
            is_the_commands = is_the_commands and not keywords.keys() & {"args", "namespace"}
            if name in _HF_PARSES and isinstance(parser, Call) and parser.arguments:
                kinds = parser.arguments[0] if isinstance(parser.arguments[0], list) else parser.arguments[:1]
                parsed = [*map(self._parsed, kinds), Unknown()]
                # With a file, the command's config stands for it.
                self.forget(*(() if is_the_commands or (self.flags.has_command and "file" in name) else parsed))
                return parsed
            self.parsed = Namespace(self.made(dict(self.options)))
            self.forget(*(() if is_the_commands else (self.parsed, *arguments, *keywords.values())))
            return self.parsed if name == "parse_args" else [self.parsed, Unknown()]
        return NotImplemented

    def _parsed(self, kind: Any) -> Any:
        """One of HfArgumentParser's dataclasses. With no command to go by, a library's flags could be any."""
        if isinstance(kind, Namespace):
            given = {name: self.flags.value(name, default) for name, default in self._defaults(kind).items()}
            self.options |= given
            parsed = self._instance(kind, [], given)
        else:
            name = getattr(kind, "spelling", "").rpartition(".")[2]
            parsed = Call(name, "", getattr(kind, "package", ""), [], self.made({}), self.branch)
            self.calls.append(parsed)
        if isinstance(parsed, Call):
            parsed.keywords |= {} if self.flags.has_command else {ANY_KEY: Unknown()}
            self.parsed_configs.append(parsed)
        return parsed

    def _defaults(self, kind: Namespace) -> dict[str, Any]:
        fields = (kind.fields or {}).items()
        return {name: self._enter(one, [], {}) if isinstance(one, Function) else one for name, one in fields}

    def _instance(self, kind: Namespace, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """A subclass of a library's config or trainer is a call of that class."""
        own, earlier = Namespace(self.made({}), (kind,)), len(self.calls)
        if kind.find("__init__") is NotImplemented:
            own.values |= self._defaults(kind)
            spread(
                own.values, dict(zip(own.values, arguments, strict=False)) if has_known_length(arguments) else arguments
            )
            spread(own.values, keywords)
        for name, given in (("__init__", (arguments, keywords)), ("__post_init__", ([], {}))):
            if isinstance(method := self.attribute(own, name), Function):
                self._enter(method, *given)
            elif kind.find(name) is not NotImplemented:
                self.hand_over(own, method)
        # Code that we don't see, in a base class or in Python itself, calls these.
        for name, method in own.methods().items():
            if kind.bases or name.startswith("__"):
                self._call_back(method, {}, keeps_defaults=True)
        for base in kind.bases:
            name = base.spelling.rpartition(".")[2]
            if name.endswith(("Arguments", "Config", "Trainer")):
                built = next((call for call in self.calls[earlier:] if call.name == name), None)  # by super()
                if built is None:
                    given_to_it = (arguments, keywords) if name.endswith("Trainer") else ([], own.values)
                    self.calls.append(built := Call(name, "", base.package, *given_to_it, self.branch))
                elif built.is_config:
                    spread(built.keywords, own.values)
                return built
        return own


def _functions_among(values: tuple[Any, ...]) -> list[Function]:
    """Those that these values, or the items of those that are lists, may be."""
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [one for one in Unknown(reach=tuple(items)).reach if isinstance(one, Function)]


def _generators(tree: ast.Module) -> set[ast.AST]:
    """The functions whose bodies run later than their calls, if at all."""
    found: set[ast.AST] = set()
    pending: list[tuple[ast.AST, ast.AST]] = [(tree, tree)]
    while pending:
        node, function = pending.pop()
        function = node if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) else function
        if isinstance(node, ast.Yield | ast.YieldFrom | ast.AsyncFunctionDef):
            found.add(function)
        pending += [(child, function) for child in ast.iter_child_nodes(node)]
    return found
