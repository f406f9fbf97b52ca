"""The lines to change in a user's own files, so that they describe another scenario.

The edits are made on a copy of each file's data, which is then read again: what that doesn't give back is reported.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import yaml

from calc.configs.comparing import differences, in_effect, resolve
from calc.configs.documents import Document, looks_like_json, without_comments, yaml_events
from calc.configs.exports import CIRCUMSTANCES, deepspeed_config, keys, requirements, unsaid
from calc.configs.findings import shown
from calc.configs.reading import File, Reading, read_documents
from calc.configs.sheet import Entry, Sheet, plain_key, word
from calc.errors import InputError
from calc.results import Record
from calc.scenario import Scenario, as_scenario

_TABLES: dict[str, Callable[[Scenario], keys.Table]] = {
    "accelerate": keys.accelerate,
    "axolotl": keys.axolotl,
    "deepspeed": keys.deepspeed,
    "llamafactory": keys.llamafactory,
    "llamafactory-v1": keys.llamafactory_v1,
    "nested": keys.nested,
    "peft": keys.peft,
    "scenario": keys.native,
    "torchtune": keys.torchtune,
    "trainer": keys.nested,
    "trl": keys.trl,
    "trl-script": keys.nested,
    "vllm": keys.vllm,
}
_ANYWHERE = ("nested", "trainer", "trl-script")
# Other spellings of a key. Where the file has one, it is changed in place.
_ALIASES = {
    "dtype": ("torch_dtype",),
    "torch_dtype": ("model.dtype",),
    "max_length": ("max_seq_length",),
    "max_seq_length": ("max_length", "max_seq_len", "seq_len", "sequence_length"),
    "gradient_checkpointing": ("activation_checkpointing", "use_gradient_checkpointing"),
    "use_liger_kernel": ("use_liger",),
    "optim": ("optimizer.name", "optimizer"),
    "tensor_parallel_size": ("tp",),
    "pipeline_parallel_size": ("pp",),
}
_HOME_MADE_ALIASES = {"per_device_train_batch_size": ("micro_batch_size", "micro_batch", "batch_size")}
_LEFT_AS_FOUND = ("lora_alpha", "beta")  # needed in a new block, but never ours to retune
_MODEL_KEYS = (
    "torch_dtype",
    "attn_implementation",
    "load_in_4bit",
    "load_in_8bit",
    "bnb_4bit_quant_type",
    "bnb_4bit_use_double_quant",
)
_AXOLOTL_PLUGIN = "axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin"
_ROUNDS = 3  # one edit can move a default that another field depends on


@dataclass(frozen=True)
class Edit(Record):
    file: str
    key: str
    old: Any  # None adds the key
    new: Any  # None removes it
    line: int | None = None
    _path: tuple[Any, ...] = ()
    _index: int = 0  # the file's, since two can share a name


@dataclass(frozen=True)
class Changes(Record):
    edits: tuple[Edit, ...]
    new_files: dict[str, str]
    notes: tuple[str, ...]
    exact: bool  # the edited files, with what the notes say to set elsewhere, give the scenario
    _forms: tuple[str, ...] = ()

    @property
    def diff(self) -> str:
        lines = []
        for index, name in dict.fromkeys((edit._index, edit.file) for edit in self.edits):
            lines.append(f"--- {name}")
            hunks = (_hunk(edit, self._forms[index]) for edit in self.edits if edit._index == index)
            for place, group in groupby(hunks, key=lambda hunk: hunk[0]):
                lines += [place, *(line for hunk in group for line in hunk[1:])]
        for name, text in self.new_files.items():
            lines += [f"--- {name} (a new file)", *(f"+{line}" for line in text.splitlines())]
        return "\n".join(lines)


def changes_for(reading: Reading, target: Scenario) -> Changes:
    """What to edit in the files that were read, so that they describe `target`."""
    return _Editor(reading, resolve(target)).changes()


def expressible(reading: Reading, scenario: Scenario) -> Callable[[dict[str, Any]], bool]:
    """Tells whether the user's own tool has a way to make a change."""

    def can_run(changes: dict[str, Any]) -> bool:
        try:
            target = resolve(scenario.model_copy(update=changes))
        except InputError:  # it may still go with some other change
            return True
        return not changes.keys() & _Editor(reading, target).settle()[1].keys()

    return can_run


def editable_fields(reading: Reading, target: Scenario) -> set[str]:
    return {name for file in reading.files for group in _table(file, target) for name in group}


def _table(file: File, target: Scenario) -> keys.Table:
    for_serving = file.format == "vllm"
    if file.format not in _TABLES or (file.format != "scenario" and for_serving != (target.kind == "inference")):
        return {}
    return _TABLES[file.format](target)


class _Editor:
    def __init__(self, reading: Reading, target: Scenario) -> None:
        self.files, self.target = reading.files, target
        self.formats = {file.format for file in self.files}
        fields = in_effect(target)
        given = {item.field for item in reading.stated}
        launch = {"kind", "model", "gpus", "nodes", *CIRCUMSTANCES}
        if not any(file._dialect.defaults for file in self.files):  # the training arguments are somewhere else
            launch |= fields.keys() - editable_fields(reading, target)
        editable = editable_fields(reading, target) & (given | {"gpus"} if self.formats & {"vllm"} else given)
        self.elsewhere = {name: fields[name] for name in launch - editable if fields.get(name) is not None}
        self.before = reading.scenario

    def settle(self) -> tuple[list[Edit], dict[str, tuple[Any, Any]]]:
        """The edits, and what still differs after them."""
        edits: dict[tuple[int, tuple[Any, ...]], Edit] = {}
        found = self._differences([])
        wanted = set(found) | {name for name in ("gpus",) if self.before.get(name, 1) != self.target.gpus}
        for _ in range(_ROUNDS):
            edits |= {(edit._index, edit._path): edit for edit in self._edits_for(wanted)}
            found = self._differences(list(edits.values()))
            if found.keys() <= wanted:
                break
            wanted |= found.keys()
        return list(edits.values()), found

    def changes(self) -> Changes:
        kept, found = self.settle()
        for edit in [
            edit for edit in kept if edit.old is None and not edit.new
        ]:  # a new key that only repeats a default
            fewer = [other for other in kept if other is not edit]
            kept = fewer if self._differences(fewer).keys() == found.keys() else kept
        lines = [_key_lines(file._document) for file in self.files]
        placed = sorted(
            (replace(edit, line=lines[edit._index].get(tuple(map(str, edit._path)))) for edit in kept),
            key=lambda edit: (edit._index, edit.line is None, edit.line or 0),
        )
        new_files = {document.name: json.dumps(document.data, indent=2) for document in self._new_documents(kept)}
        forms = tuple("json" if looks_like_json(file._document.text) else file._document.form for file in self.files)
        return Changes(tuple(placed), new_files, tuple(self._notes(found, kept)), not found, forms)

    def _notes(self, found: dict[str, tuple[Any, Any]], edits: list[Edit]) -> list[str]:
        notes = unsaid(found, " or ".join(dict.fromkeys(file.name for file in self.files)))
        outside = {name: value for name, value in self.elsewhere.items() if name not in ("kind", *CIRCUMSTANCES[1:])}
        try:
            before = resolve(as_scenario({"model": self.target.model} | self.before))
            outside = {name: value for name, value in outside.items() if name in differences(self.target, before)}
        except InputError:
            pass
        if outside:
            listed = ", ".join(f"{name} to {shown(value)}" for name, value in outside.items())
            notes.append(f"Outside these files, set {listed}.")
        if "nested" in self.formats and any(edit.old is None for edit in edits):
            notes.append("A new key in a home-made file works only if your code passes it on.")
        if edits:
            notes += requirements(self.target, "cut-cross-entropy" if "axolotl" in self.formats else "liger-kernel")
        return notes

    def _differences(self, edits: Sequence[Edit]) -> dict[str, tuple[Any, Any]]:
        documents = [
            replace(
                file._document,
                path=None,
                data=_applied(file._document.data, [edit for edit in edits if edit._index == index]),
            )
            for index, file in enumerate(self.files)
            if file.format != "deepspeed" or keys.uses_deepspeed(self.target) or self.formats == {"deepspeed"}
        ]
        try:
            reading = read_documents(documents + self._new_documents(edits), self.elsewhere)
            return differences(self.target, as_scenario(reading.scenario))
        except InputError:  # such as a batch that no longer adds up: every key is then set afresh
            return {name: (value, "refused") for name, value in in_effect(self.target).items()}

    def _new_documents(self, edits: Sequence[Edit]) -> list[Document]:
        if "deepspeed" in self.formats or not any(keys.DEEPSPEED_FILE in str(edit.new) for edit in edits):
            return []
        automatic = (
            "train_micro_batch_size_per_gpu",
            "gradient_accumulation_steps",
            "train_batch_size",
            "gradient_clipping",
        )
        return [Document(keys.DEEPSPEED_FILE, "", deepspeed_config(self.target) | dict.fromkeys(automatic, "auto"))]

    def _edits_for(self, wanted: set[str]) -> Iterator[Edit]:
        launcher = next((name for name in ("accelerate", "deepspeed") if name in self.formats), None)
        if launcher == "deepspeed" and not keys.uses_deepspeed(self.target) and len(self.formats) > 1:
            launcher = None
        for index, file in enumerate(self.files):
            if file.format == "deepspeed" and not keys.uses_deepspeed(self.target) and len(self.formats) > 1:
                continue
            sheet = Sheet(file.name, file._document.data)
            sheet.anywhere = file.format in _ANYWHERE
            inline = (
                sheet.first("zero_optimization", "deepspeed.zero_optimization") if file.format != "deepspeed" else None
            )
            for group, settings in _table(file, self.target).items():
                is_sharding = "sharding" in group and file.format not in ("accelerate", "deepspeed", "scenario")
                if is_sharding and inline and keys.uses_deepspeed(self.target):
                    parent = ".".join(inline.plain[:-1])
                    table = keys.deepspeed(self.target)
                    settings = {
                        f"{parent}.{key}".lstrip("."): value
                        for part in table
                        if wanted & set(part) - {"gpus"}
                        for key, value in table[part].items()
                    }
                elif (is_sharding and launcher) or not wanted & set(group):
                    continue
                for key, value in self._with_plugins(sheet, settings).items():
                    yield from (replace(edit, _index=index) for edit in _set(sheet, key, value))

    def _with_plugins(self, sheet: Sheet, settings: dict[str, Any]) -> dict[str, Any]:
        if not settings.get("cut_cross_entropy"):
            return settings
        listed = entry.value if (entry := sheet.first("plugins")) and isinstance(entry.value, list) else []
        return settings | {"plugins": listed if _AXOLOTL_PLUGIN in listed else [*listed, _AXOLOTL_PLUGIN]}


def _set(sheet: Sheet, key: str, value: Any) -> Iterator[Edit]:
    name = ".".join(map(plain_key, key.split(".")))
    aliases = _ALIASES.get(name, ()) + (_HOME_MADE_ALIASES.get(name, ()) if sheet.anywhere else ())
    present = [
        entry
        for entry in sheet.all(name, *aliases)
        if entry.plain[-1] == name.rpartition(".")[2] or not isinstance(entry.value, dict)
    ]
    if not present and (empty := sheet.entries.get(tuple(name.split(".")))):
        present = [replace(empty, value=None)]
    for entry in present:
        if isinstance(value, dict) and isinstance(entry.value, dict):
            yield from _set_section(sheet, entry, value)
        elif not _already(entry, name, value):
            yield Edit(
                sheet.file,
                entry.key,
                entry.value,
                False if value is None and entry.value is True else value,
                None,
                entry.path,
            )
    if not present and value is not None:
        path = (*_home(sheet, name), *_spelled(sheet, key))
        yield Edit(sheet.file, ".".join(map(str, path)), None, value, None, path)


def _already(entry: Entry, name: str, value: Any) -> bool:
    if value is None:
        return entry.value is None or entry.value is False
    if name == "deepspeed":  # its own file's name will do, where the stage in it is edited too
        return False
    follows_trainer = entry.is_auto and (
        name.startswith(("train_", "gradient_accumulation")) or name.endswith(".enabled")
    )
    return follows_trainer or (name in _LEFT_AS_FOUND and entry.value is not None) or word(entry.value) == word(value)


def _set_section(sheet: Sheet, section: Entry, settings: dict[str, Any]) -> Iterator[Edit]:
    """Key by key, so that the user's other keys stay. FSDP's come with and without their prefix."""
    existing = {plain_key(key).removeprefix("fsdp_"): key for key in section.value}
    if "sharding_strategy" in existing and any(key.endswith("reshard_after_forward") for key in settings):
        settings = {existing["sharding_strategy"]: None} | settings  # the older name, which would win
    for key, value in settings.items():
        own = existing.get(plain_key(key).removeprefix("fsdp_"), key)
        if word(old := section.value.get(own)) != word(value) or (old is None) != (value is None):
            yield Edit(sheet.file, f"{section.key}.{own}", old, value, None, (*section.path, own))


def _spelled(sheet: Sheet, key: str) -> tuple[Any, ...]:
    """A new key's path, through the sections that the file has, and with the dashes or underscores that it uses."""
    parts = key.split(".")
    for depth in range(len(parts) - 1, 0, -1):
        if parent := sheet.entries.get(tuple(map(plain_key, parts[:depth]))):
            return (*parent.path, *parts[depth:])
    dashed = any("-" in str(own) for own in sheet.data)
    return tuple(part if dashed else part.replace("-", "_") for part in parts)


def _home(sheet: Sheet, name: str) -> tuple[Any, ...]:
    """Where a home-made file would keep a new key."""
    if not sheet.anywhere or name.partition(".")[0] in ("lora", "deepspeed") or sheet.has(name.partition(".")[0]):
        return ()
    homes = (
        ("model.quantization", "quantization", "model")
        if name in _MODEL_KEYS[2:]
        else ("model",)
        if name in _MODEL_KEYS
        else ("training", "sft", "dpo")
    )
    entries = (sheet.entries.get(tuple(home.split("."))) for home in homes)
    return next((entry.path for entry in entries if entry and isinstance(entry.value, dict)), ())


def _applied(data: dict[Any, Any], edits: Sequence[Edit]) -> dict[Any, Any]:
    data = deepcopy(data) if edits else data
    for edit in edits:
        branch = data
        for part in edit._path[:-1]:
            if not isinstance(branch.get(part), dict):
                branch[part] = {}
            branch = branch[part]
        if edit.new is None:
            branch.pop(edit._path[-1], None)
        else:
            branch[edit._path[-1]] = deepcopy(edit.new)
    return data


def _key_lines(document: Document) -> dict[tuple[str, ...], int]:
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
                lines[tuple(str(key) for _, key in stack)] = event.start_mark.line + 1
                continue
            if stack:
                stack[-1][1] = None
    except yaml.YAMLError:
        return {}
    return lines


def _hunk(edit: Edit, form: str) -> list[str]:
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
    removed = [] if edit.old is None else written("..." if isinstance(edit.old, dict) else edit.old)
    added = [] if edit.new is None else written(edit.new)
    return [
        f"@@ {place}{f', under {parent}' if parent else ''}",
        *(f"-{line}" for line in removed),
        *(f"+{line}" for line in added),
    ]
