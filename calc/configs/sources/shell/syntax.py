"""Shell text to a tree, by tree-sitter, as people paste it and within a time limit."""

import re
import shlex
from functools import cache
from itertools import pairwise
from time import thread_time

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from calc.configs.sources.shell.state import MARKS
from calc.errors import InputError

_MAX_PIPES = 1000
# What people paste and Windows' shells write, as bash has it. Each keeps the count of lines.
_RESPELLINGS = (
    (r"^\$ ", ""),
    (r"\\[ \t]+(?:#[^\n]*)?$|(?<=[ \t])[\^`][ \t]*$", r"\\"),
    (r"(?i)^[ \t]*(?:@echo|rem|::)(?: [^\n]*)?$", ""),
    (r'(?i)^[ \t]*set "?(\w+)=([^"\n]*)"?$', r'export \1="\2"'),
    (r"^\$(?:env:)?([A-Za-z_]\w*) *= *", r"export \1="),
    (r"%([A-Z_]{2}\w*)%|\$env:(\w+)|(?<=[ =/])<([A-Za-z_]\w*)[\w -]*>", r"${\1\2\3}"),
    (r"(?<=\s)[\u2013\u2014](?=[a-z])", "--"),
)
_COMMENTS_AMONG_FLAGS = re.compile(r"(?<=\\\n)(?:[ \t]*+#[^\n]*+\n)++(?=[ \t]*+-)")


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def parsed(text: str, deadline: float) -> Node:
    """Recovering from some syntax errors takes quadratic time, so a first pass is cut off at the deadline."""
    source = _as_bash(text).encode(errors="replace")
    # The parser nests pipes after it has read the text, when no deadline can stop it.
    if source.count(b"|") > _MAX_PIPES:
        raise InputError(f"has more than {_MAX_PIPES:,} pipes. Keep only the launch and its variables.")
    Parser(_language()).parse(lambda start, _: source[start : start + 256] if thread_time() < deadline else b"")
    if thread_time() >= deadline:
        raise InputError("takes too long to parse. Keep only the launch and its variables.")
    root = Parser(_language()).parse(source).root_node
    if ends := _missed_line_ends(root, source):
        source = b";".join(source[start:end] for start, end in pairwise([0, *ends, len(source)]))
        return Parser(_language()).parse(source).root_node
    return root


def _missed_line_ends(root: Node, source: bytes) -> list[int]:
    """The parser takes a line of several assignments for the start of the next line's command."""
    ends, pending = [], [root]
    while pending:
        node = pending.pop()
        pending += node.named_children
        parts = [child for child in node.children if child.type != "comment"] if node.type == "command" else []
        for before, after in pairwise(parts):
            gap = source[before.end_byte : after.start_byte]
            if before.type in ("variable_assignment", "file_redirect") and re.search(rb"(?<!\\)\n", gap):
                ends.append(before.end_byte)
    return sorted(ends)


def _as_bash(text: str) -> str:
    text = MARKS.sub("", text).replace("\0", "").translate(str.maketrans("\u201c\u201d", '""'))
    for pattern, spelling in _RESPELLINGS:
        text = re.sub(pattern, spelling, text, flags=re.MULTILINE)
    return _COMMENTS_AMONG_FLAGS.sub(lambda found: " \\\n" * found[0].count("\n"), text) + "\n"


def has_open_quote(text: str) -> bool:
    try:
        shlex.split(_as_bash(text), comments=True)
    except ValueError:
        return True
    return False
