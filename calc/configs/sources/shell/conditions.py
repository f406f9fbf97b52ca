"""The conditions of `[ ]` and `[[ ]]`. None is one that can't be worked out."""

import operator
import re
from fnmatch import fnmatchcase

from tree_sitter import Node

from calc.configs.sources.shell.state import UNSET, is_known
from calc.configs.sources.shell.words import Expander, text_of

_COMPARISONS = {"-eq": operator.eq, "-ne": operator.ne, "-lt": operator.lt, "-le": operator.le}
_COMPARISONS |= {"-gt": operator.gt, "-ge": operator.ge}


def negated(outcome: bool | None) -> bool | None:
    return None if outcome is None else not outcome


def any_holds(outcomes: list[bool | None]) -> bool | None:
    if True in outcomes:
        return True
    return None if None in outcomes else False


def _all_hold(outcomes: list[bool | None]) -> bool | None:
    return negated(any_holds([negated(outcome) for outcome in outcomes]))


def matches(value: str, pattern: Node, expander: Expander) -> bool | None:
    """In quotes, a pattern's special characters stand for themselves."""
    text, spelling = expander.scalar(pattern)[:100], text_of(pattern)
    if pattern.type in ("string", "raw_string"):
        text = re.sub(r"[*?[]", r"[\g<0>]", text)
    elif re.search(r"""[(\\^$]|\[:|["']""", spelling) and re.search(r"""[*?[($"']""", text):
        return None
    return fnmatchcase(value, text) if is_known(value + text) else None


def holds(node: Node, expander: Expander, double_brackets: bool) -> bool | None:
    sign = text_of(node.child_by_field_name("operator"))
    operands = [child for child in node.named_children if child.type != "test_operator"] if sign else [node]
    if sign in ("!", "&&", "||", "-a", "-o"):
        if sign in ("-a", "-o") and len(operands) == 1:  # a test of a file, or of an option
            return None
        outcomes = [holds(operand, expander, double_brackets) for operand in operands]
        outcome = any_holds(outcomes) if sign in ("||", "-o") else _all_hold(outcomes)
        return negated(outcome) if sign == "!" else outcome
    if any(operand.type.endswith("_expression") for operand in operands):
        return None
    values = [expander.scalar(operand).replace(UNSET, "") for operand in operands]
    if not all(map(is_known, values)):
        return None
    # Between single brackets, an unquoted value that is not one word changes what is asked.
    for operand, value in zip(operands, values, strict=True):
        is_quoted = double_brackets or operand.type in ("string", "raw_string")
        if not is_quoted and (" " in value or (not value and sign in ("-n", "!="))):
            return None
    match sign, values:
        case "-z" | "-n" | "", [value]:
            return bool(value) != (sign == "-z")
        case "=" | "==" | "!=", [left, right]:
            equal = matches(left, operands[1], expander) if double_brackets and right else left == right
            return negated(equal) if sign == "!=" else equal
        case _, [left, right] if sign in _COMPARISONS and all(re.fullmatch(r"0|-?[1-9]\d{0,17}", n) for n in values):
            return _COMPARISONS[sign](int(left), int(right))
    return None
