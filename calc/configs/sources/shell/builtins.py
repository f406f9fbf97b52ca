"""The statements that change a shell's variables. Plain assignments are followed; the others make theirs unknown."""

import re
from collections.abc import Sequence

from tree_sitter import Node

from calc.configs.sources.shell.state import NAME, UNKNOWN, UNSET, State, is_known
from calc.configs.sources.shell.words import Expander, text_of, within_limit

CHANGE_VARIABLES = ("let", "read", "mapfile", "readarray", "getopts", "printf", "shift", "set", "unset", "trap", "wait")
EXPANDS_FURTHER = re.compile(r"[*?]|\{.*(,|\.\.).*}|^\[.*]\+?=")  # globs, braces, and an array's [index]=value


def assigned(node: Node, expander: Expander) -> tuple[str, list[str]]:
    """The variable of an assignment, and the items that it will hold."""
    target, value = node.child_by_field_name("name"), node.child_by_field_name("value")
    name, appends = text_of(target).partition("[")[0], any(child.type == "+=" for child in node.children)
    is_array = value is not None and value.type == "array"
    new = expander.words(value.named_children) if value and is_array else [expander.scalar(value)]
    held = expander.state.get(name)
    before = [] if held == [UNSET] else held
    if name != text_of(target):
        return name, [UNKNOWN]
    if value and is_array:
        if any(EXPANDS_FURTHER.search(re.sub(r"""(?s)".*"|'.*'""", "", text_of(item))) for item in value.children):
            new = [UNKNOWN]
        new = before + new if appends else new
    else:  # of an array, this is the first item
        new = ["".join(before[:1]) + new[0] if appends else new[0], *before[1:]]
    within_limit(" ".join(new))
    return name, new


def declare(node: Node, expander: Expander, depth: int) -> None:
    """`export`, `local`, `declare` and `readonly`, inside `depth` functions. All words are expanded first."""
    keyword = text_of(node.children[0])
    changes = dict(assigned(child, expander) for child in node.named_children if child.type == "variable_assignment")
    words = expander.words([child for child in node.named_children if child.type != "variable_assignment"])
    state, options = expander.state, "".join(word for word in words if word.startswith(("-", "+")))
    if set(options) & set("fFp"):  # It declares functions, or only prints.
        return
    names = list(changes)
    for word in (word for word in words if not word.startswith(("-", "+"))):
        name, equals, _ = word.partition("=")
        if not is_known(name):
            state.forget_all()
        elif found := NAME.match(name):
            names.append(found[0])
            if equals:
                changes[found[0]] = [UNKNOWN]
    if depth and keyword in ("local", "declare", "typeset") and "g" not in options:
        for name in (name for name in names if state.facts.get((depth, name)) in (None, UNKNOWN)):
            # In a branch that may not have run, it may be local already.
            state.facts[depth, name] = [UNKNOWN] if (depth, name) in state.facts else state.get(name)
            state.values[name] = [UNSET]
    elif "g" in options and any(isinstance(kind, int) and name in names for kind, name in state.facts):
        state.mark("untracked", names)
    for name, items in changes.items():
        state.set(name, items)
    if set(options) - set("-agrx"):  # Assigning to an integer, a reference or a map means something else.
        referred = NAME.findall(text_of(node)) if "n" in options else []
        state.mark("untracked", [*names, *referred, *(item for items in changes.values() for item in items)])
        if "n" in options and not all(is_known("".join(items)) for items in changes.values()):
            state.mark("untracked", state.values)
    state.mark("exported", names if keyword == "export" or "x" in options else ())
    state.mark("readonly", names if keyword == "readonly" or "r" in options else ())


def leave_function(state: State, depth: int) -> None:
    """Its local variables give way to those that they hid."""
    for _, name in [key for key in state.facts if key[0] == depth]:
        hidden = state.facts.pop((depth, name))
        state.values[name] = [UNKNOWN] if hidden == UNKNOWN else hidden
        if ("exported", name) in state.facts:
            state.facts["exported", name] = UNKNOWN


def run_builtin(words: Sequence[str], state: State) -> bool | None:
    """One of `CHANGE_VARIABLES`. Gives whether it succeeds, where that can be told."""
    match words:
        case ["getopts", _, name] if not state.get("@"):
            state.forget(name)
            return False
        case ["unset", *names] if all(map(NAME.fullmatch, names)):
            for name in names:
                hides = any(isinstance(kind, int) and name == other for kind, other in state.facts)
                state.set(name, [UNKNOWN if hides else UNSET])
                state.facts.pop(("exported", name), None)
        case ["unset", "-f", *names]:
            for name in names:
                state.facts.pop(("function", name), None)
        case ["shift"] if is_known("".join(state.get("@")[:1])):
            state.values["@"] = state.get("@")[1:]
        case ["shift", *_]:
            state.values["@"] = [UNKNOWN] if state.get("@") else []
        case ["set", *options]:
            for option in options:
                if re.fullmatch(r"[+-]\w*a\w*|allexport", option):
                    state.facts["option", "allexport"] = options[0].startswith("-")
            if not re.fullmatch(r"([+-]\w*o \w+ |[+-]\w+ )*", "".join(f"{option} " for option in options)):
                state.values["@"] = [UNKNOWN]
        case ["trap", action, *signals] if {"DEBUG", "RETURN", "ERR"} & set(
            signals
        ):  # The action runs between statements.
            state.mark("untracked", re.findall(r"(\w+)\+?=", action))
        case ["printf", "-v", name, *_] | ["wait", "-p", name, *_]:
            state.forget(name)
        case ["let" | "read" | "mapfile" | "readarray" | "getopts" | "unset", *arguments]:
            # A prompt or a number may be unknown without naming a variable.
            names = [re.sub(f"(?<=.)[{UNKNOWN}{UNSET}]", "", argument) for argument in arguments]
            state.forget(" ".join([*names, "MAPFILE"]))
    return None
