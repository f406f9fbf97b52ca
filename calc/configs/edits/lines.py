"""Where a key stands in a file's text, and an edit as lines in that file's syntax."""

import json
from typing import Any

import yaml

from calc.configs.documents import Document, looks_like_json, without_comments, yaml_events
from calc.configs.edits.setting import Edit


def key_lines(document: Document) -> dict[tuple[str, ...], int]:
    """The line of each key. Empty for scripts, commands, and JSON that only Hjson reads."""
    lines: dict[tuple[str, ...], int] = {}
    stack: list[list[Any]] = []  # for each open collection: whether it is a mapping, and the key awaiting its value
    text = without_comments(document.text) if looks_like_json(document.text) else document.text
    try:
        for event in yaml_events(text) if document.form == "data" else ():
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append([isinstance(event, yaml.MappingStartEvent), None])
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                stack.pop()
            elif isinstance(event, yaml.ScalarEvent) and stack and stack[-1] == [True, None]:
                stack[-1][1] = event.value
                lines[tuple(str(key) for _, key in stack)] = event.start_mark.line + 1  # type: ignore[union-attr]
                continue
            if stack:
                stack[-1][1] = None
    except yaml.YAMLError:
        return {}
    return lines


def hunk(edit: Edit, form: str) -> list[str]:
    def written(value: Any) -> list[str]:
        key = str(edit._path[-1])
        if form == "command":
            return [f"--{key} {value if isinstance(value, str) else json.dumps(value)}"]
        if form == "script":
            return [f"{key}={value!r}"]
        if form == "json":
            return [f"{json.dumps(key)}: {json.dumps(value)}"]
        return yaml.safe_dump({key: value}, sort_keys=False).splitlines()

    parent = ".".join(map(str, edit._path[:-1]))
    place = f"line {edit.line}" if edit.line else "add" if edit.old is None else "change"
    removed = (
        []
        if edit.old is None
        else [f"{edit._path[-1]}, and all under it"]
        if isinstance(edit.old, dict)
        else written(edit.old)
    )
    added = [] if edit.new is None else written(edit.new)
    return [
        f"@@ {place}{f', under {parent}' if parent else ''}",
        *(f"-{line}" for line in removed),
        *(f"+{line}" for line in added),
    ]
