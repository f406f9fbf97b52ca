"""What people bring, as documents of keys: JSON, YAML and TOML, scripts, notebooks, containers and Modelfiles."""

import json
import re
import textwrap
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from calc.configs.documents import Document, decode, parse, read_bytes, unfenced
from calc.configs.findings import PROGRAM, TRL_TRAINER, UNREAD
from calc.configs.recordings import MOST_FILE_BYTES, is_recording, scenario_text
from calc.configs.sources import containers, kinds
from calc.configs.sources.commands import read_commands
from calc.configs.sources.linked_files import LinkedFiles
from calc.configs.sources.python.script import read_script
from calc.errors import InputError
from calc.scenario.plain_data import within_limits

MAX_CHARACTERS = 200_000
_MAX_PIECES = 16
_FENCE = re.compile(r"^[ \t]*```[\w+-]*[ \t]*\n(.*?)(?:\n[ \t]*```[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)
_HEREDOC = r"""<<-?[ \t]*['"]?(?P<end>[A-Za-z_]\w{0,40})(?s:.*?)(?:^[ \t]*(?P=end)$|\Z)"""
# JSON or YAML that stands at the margin, among commands.
_DATA_AMONG_COMMANDS = re.compile(
    rf"{_HEREDOC}|(?<![\\']\n)^(?P<data>\{{[ \t]*\"[^\n]*}}[ \t]*$|\{{\s*\"(?s:.*?)(?:^}}|\Z)"
    r"|(?:[a-z_]\w*:(?: [^\n]*)?(?:\n[ \t]+[^\n]*|\n- [^\n]*|\n#[^\n]*|\n(?=\n))*(?:\n|\Z))+)",
    re.MULTILINE,
)


def open_file(path: Any) -> Document:
    file, content = read_bytes(path, MOST_FILE_BYTES)
    return replace(open_content(content, file.name), path=file)


def open_content(content: bytes | str, name: str) -> Document:
    """An upload or pasted text. A script is only named for what it is here, since it may point to other files."""
    as_bytes = content.encode(errors="replace") if isinstance(content, str) else content
    if is_recording(as_bytes):
        content = scenario_text(name, as_bytes)
    kinds.refuse_binary(content, name)
    text = decode(content, name)
    text = unfenced(text) if text.count("```") == 2 else text
    form = kinds.form_of(text, name)
    if form in ("python", "shell", "pieces") and len(text) > MAX_CHARACTERS:
        raise InputError(f"{name} is longer than {MAX_CHARACTERS:,} characters, the limit for a script or a command.")
    if form == "modelfile":
        return Document(name, text, _modelfile(text, name), form=form)
    if form not in ("data", "toml"):
        return Document(name, text, None, form=form)
    try:
        manifests = re.split(r"(?m)^---.*\n", text)[:64] if re.search(r"(?m)^apiVersion:", text) else [text]
        data = [_toml(text, name)] if form == "toml" else [parse(part, name) for part in manifests]
    except InputError:
        kinds.refuse_other_kind(text, name)
        raise
    data = [part for part in data if part is not None] or [None]
    if containers.describes_containers(data[0]):
        return Document(name, text, data, form="containers")
    if isinstance(data[0], dict) and isinstance(data[0].get("cells"), list):
        return _notebook(data[0]["cells"], name)
    if not isinstance(data[0], dict) or name.lower().endswith((".log", ".out", ".err", ".md")):
        kinds.refuse_other_kind(text, name)
    return Document(name, text, data[0])


def _toml(text: str, name: str) -> Any:
    try:
        return within_limits(json.loads(json.dumps(tomllib.loads(text), default=str)))
    except RecursionError:
        raise InputError(f"{name} is nested too deeply to read.") from None
    except InputError as error:
        raise InputError(f"{name} {error}") from None
    except ValueError as error:
        line = re.search(r"line \d+", str(error))
        raise InputError(f"{name} is not valid TOML{f' at {line[0]}' if line else ''}.") from None


def _modelfile(text: str, name: str) -> dict[str, Any]:
    text = re.sub(r'(?s)""".*?(?:"""|\Z)', "", text)  # prompts and templates
    found = re.findall(r"(?im)^[ \t]*(?:(from)|parameter[ \t]+(num_\w+))[ \t]+\"?([^\"\n]+)", text)
    if not found:
        raise InputError(f"{name} is a Modelfile with no FROM line.")
    return {PROGRAM: "ollama"} | {(source or key).lower(): value.strip() for source, key, value in found}


def _notebook(cells: list[Any], name: str) -> Document:
    """The code cells as one script, or else the commands and files among them."""
    python, shell, written = [], [], []
    for cell in cells:
        source = cell.get("source") if isinstance(cell, dict) and cell.get("cell_type") == "code" else ""
        text = "".join(map(str, source)) if isinstance(source, list) else str(source or "")
        first, _, rest = text.lstrip().partition("\n")
        if first.startswith(("%%bash", "%%sh")):
            shell.append(rest)
        elif first.startswith("%%writefile"):
            written.append((first.split()[-1], rest))
        else:
            shell += re.findall(r"(?m)^[ \t]*[!%](\w.*(?:(?<=\\)\n.*)*)", text)
            python.append(textwrap.dedent(rest if first.startswith("%%") else text))
    code = "\n".join(python)
    if "Trainer(" in code or not any(map(kinds.starts_a_job, shell)):
        scripts = [text for file, text in written if file.endswith(".py")]
        return replace(open_content("\n".join([*scripts, code]), "notebook.py"), name=name)
    files = [containers.heredoc(file, text) for file, text in written]
    constants = re.findall(r"""(?m)^(\w+) *= *("[^"$`\n]*"|'[^'\n]*'|[\d.]+) *(?:#.*)?$""", code)
    commands = [re.sub(r"(?<!\$)\{(\w+)}", r"${\1}", command) for command in shell]
    return replace(open_content("\n".join([*map("=".join, constants), *files, *commands]), "notebook.sh"), name=name)


def _pieces(document: Document) -> list[Document]:
    """Several things that were pasted as one text."""
    text, name = document.text, document.name
    if document.form == "pieces":
        texts = _FENCE.findall(text)[:_MAX_PIECES]
    elif document.form == "shell" and not text.startswith("#!"):
        texts = [found["data"] for found in _DATA_AMONG_COMMANDS.finditer(text) if found["data"]][:_MAX_PIECES]
    else:
        return [document]
    pieces: list[Document] = []
    first_number = 1 if document.form == "pieces" else 2  # Among commands, the commands are part 1.
    for piece in texts:
        try:
            opened = open_content(piece, f"{name}, part {first_number + len(pieces)}")
        except InputError:
            if piece.lstrip().startswith("{"):
                raise
            continue  # It is output, or prose.
        if opened.form != "pieces" and (opened.form != "data" or isinstance(opened.data, dict)):
            pieces.append(replace(opened, path=document.path, piece=True))
            text = text.replace(piece, "\n" * piece.count("\n"), 1)
    if document.form == "shell":
        return [replace(document, text=text), *pieces]
    if not pieces:
        raise InputError(f"{name} is Markdown, and none of its code blocks is a config, a command or a script.")
    return pieces


def expanded(given: Sequence[Document]) -> tuple[list[Document], LinkedFiles]:
    """Documents of keys alone, in the order of reading. A file that another points to stands with that one."""
    pieces = [(place, piece) for place, document in enumerate(given) for piece in _pieces(document)]
    documents = [piece for _, piece in pieces]
    linked_files = LinkedFiles(documents, open_file)
    read: dict[int, list[Document] | InputError] = {}
    for index, document in enumerate(documents):
        if document.form in ("shell", "containers") and not linked_files.is_included(document):
            script = containers.as_script(document.data) if document.form == "containers" else document.text
            try:
                read[index] = read_commands(document, script[:MAX_CHARACTERS], linked_files)
            except InputError as error:  # A later script may yet turn out to call this one.
                read[index] = error
    found = []
    for index, document in enumerate(documents):
        outcome = [] if linked_files.is_included(document) else read.get(index, [document])
        if isinstance(outcome, InputError):
            if document.piece and len(documents) > 1 and not kinds.starts_a_job(document.text):
                continue  # This piece only installs the tools, for example.
            raise outcome
        place = pieces[index][0]
        for part in outcome:
            found.append(replace(_script(part) if part.form == "python" else part, given=(place, given[place].name)))
    if not found:
        raise InputError(f"{given[0].name} starts no training or serving job that we can find.")
    return found, linked_files


def _script(document: Document) -> Document:
    sections = read_script(document, None, {}).sections
    if "vllm" in sections and not sections.keys() & {"trainer", "training", TRL_TRAINER}:
        extras = {name: sections[name] for name in (UNREAD, "installs") if name in sections}
        return replace(document, data=sections["vllm"] | extras | {PROGRAM: "vllm"}, form="call")
    return replace(document, data=sections, form="script")
