"""`calc.read_configs`: users' files become a scenario, with an account of how."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

from calc.configs.concluding import conclude
from calc.configs.documents import Document, parse
from calc.configs.findings import SCRIPT, Assumed, Conflict, Ignored, Missing, Stated, Strength, shown
from calc.configs.gaps import GUESSES
from calc.configs.guesses import doubts_of_guesses
from calc.configs.merging import Merge
from calc.configs.runs import Part, refuse_rivals
from calc.configs.sheet import Sheet, plain_key
from calc.configs.sources import expanded, open_file
from calc.configs.sources import open_content as open_content
from calc.configs.sources.kinds import refuse_other_kind
from calc.configs.sources.shelf import Shelf
from calc.configs.tools import ACCELERATE, DEEPSPEED, HOME_MADE, LAUNCHER, recognise
from calc.configs.tools.run import read_allocator, read_steps
from calc.configs.tools.tool import Tool, read_rows
from calc.configs.unmodelled import note_unmodelled
from calc.errors import NO_DIFFUSION, InputError, quoted
from calc.results.records import Record
from calc.scenario import Scenario, as_scenario, field_specs
from calc.units import format_seconds

MAX_FILES = 16
# An export carries what its format has no key for (the GPU, say) under this name: as a comment, or in JSON as a key.
CARRIED = "vramplan"
_CARRIED_COMMENT = re.compile(rf"^# {CARRIED}: (\{{.*\}})[ \t]*$", re.MULTILINE)
_ALWAYS_LISTED = {
    "training": ("gpu", "gpus", "micro_batch", "grad_accum", "method", "optimizer", "checkpointing", "attention"),
    "inference": ("gpu", "batch"),
}
_STATED_BY_EXPORTS = ("fused_kernels", "full_state_dict")  # where an export is silent, its scenario had them off
# Keys of diffusers' configs and examples, and of kohya's scripts.
_OF_DIFFUSION = re.compile(r"_?diffusers(_version)?|instance_prompt|snr_gamma|noise_offset|network_module")
_MAX_GAPS = 64  # the most that a scenario takes


@dataclass(frozen=True)
class File(Record):
    name: str
    format: str
    _document: Document
    _tool: Tool
    _size: int  # keys, and values in lists
    _rival: Tool | None = None


@dataclass(frozen=True)
class Reading(Record):
    """`scenario` is a mapping, since files often describe only part of a run. `missing` asks for the rest."""

    scenario: dict[str, Any]
    stated: list[Stated]
    assumed: list[Assumed]
    ignored: list[Ignored]
    conflicts: list[Conflict]
    missing: list[Missing]
    files: list[File]

    @property
    def warnings(self) -> list[str]:
        """What belongs beside the verdict."""
        asked = [f"{item.question} ({item.field})" for item in self.missing]
        return [item.sentence for item in self.ignored] + [item.sentence for item in self.conflicts] + asked

    def _says(self, field: str) -> Stated | None:
        return next((item for item in reversed(self.stated) if item.field == field), None)

    def _overrun(self, result: Any) -> str | None:
        """Where the files limit the job's time, and the run is known to take longer."""
        limit, steps = self._says("time_limit_seconds"), self._says("train_steps")
        if limit is None or result.scenario.kind != "training" or not result.step_seconds:
            return None
        seconds = result.run_seconds or (steps.value * result.step_seconds / result.scenario.goodput if steps else 0)
        if seconds <= limit.value:
            return None
        takes, allowed = format_seconds(seconds), format_seconds(limit.value)
        return f"The run takes about {takes}, and the time limit in {limit.file} stops it after {allowed}."

    @property
    def tables(self) -> dict[str, tuple[tuple[str, ...], list[tuple[str, ...]]]]:
        """The account that the commands and the page show: each title's header and rows."""
        overruled = [conflict.overruled for conflict in self.conflicts]
        stated: list[tuple[str, ...]] = [
            (item.file, item.key, f"{item.field} {shown(item.value)}{' (overruled)' * (item in overruled)}")
            for item in self.stated
        ]
        assumed: list[tuple[str, ...]] = [(item.field, shown(item.value), item.reason) for item in self.assumed]
        ignored: list[tuple[str, ...]] = [(item.file, item.key, item.reason) for item in self.ignored]
        tables = {
            "Not modelled": (("File", "Key", "What that means"), ignored),
            "Stated": (("File", "Key", "Read as"), stated),
            "Assumed": (("Setting", "Value", "Why"), assumed),
        }
        return {title: table for title, table in tables.items() if table[1]}


def read_configs(paths: str | PathLike[str] | Iterable[str | PathLike[str]], **fields: Any) -> Reading:
    """Read the files of one run. Where two of them disagree, the later one wins, and `fields` win over both."""
    return read_files(paths, fields)


def whole_scenario(reading: Reading) -> Scenario:
    if "model" not in reading.scenario:
        names = ", ".join(file.name for file in reading.files)
        raise InputError(f"No model that can be looked up is named in {names}. Add --model, or a file that names one.")
    return as_scenario(reading.scenario)


def read_files(paths: Any, overrides: Mapping[str, Any]) -> Reading:
    listed = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    _check_count(listed)
    return read_documents([open_file(path) for path in listed], overrides)


def _check_count(files: Sequence[object]) -> None:
    if not 0 < len(files) <= MAX_FILES:
        raise InputError(f"Give between 1 and {MAX_FILES} files.")


def read_documents(
    documents: Sequence[Document], overrides: Mapping[str, Any] | None = None, *, weigh_guesses: bool = True
) -> Reading:
    """Weighing a guess takes an estimate, which those who only compare settings can do without."""
    _check_count([document for document in documents if document.form != "launcher" and not document.overridden])
    files, sheets = _read_all(*expanded(documents))
    if not any(document.given for document in documents):  # those of an earlier reading are one run already
        read = zip((file for file in files if not file._document.overridden), sheets, strict=True)
        refuse_rivals([Part(*own, file.format, sheet.stated) for file, sheet in read if (own := file._document.given)])
    stated = [item for sheet in sheets for item in sheet.stated]
    flags, assumed = _flags(overrides or {}), [item for sheet in sheets for item in sheet.assumed]
    partial = any(file.format not in ("scenario", "config") for file in files)
    main = max((file for file in files[::-1] if file._tool.defaults), key=_say_in_defaults, default=None)
    merge = Merge(stated + flags, assumed, main._tool if main else None)
    scenario = conclude(merge, partial)
    ignored = [item for sheet in sheets for item in sheet.ignored if not merge.is_exact(item._settled_by)]
    ignored += [] if main and _carried(main._document) else merge.left_out
    if weigh_guesses and partial and not merge.is_flag("unmodelled") and not _carried((main or files[0])._document):
        rival = main and main._rival and (main._rival, conclude(Merge(stated + flags, assumed, main._rival), partial))
        ignored += doubts_of_guesses(merge, scenario, (main or files[0]).name, rival or None)
    # What any file leaves out adds up. Only a flag takes a name away.
    names = [name for item in stated if item.field == "unmodelled" for name in item.value]
    if (names := names + [item._name for item in ignored if item._name]) and not merge.is_flag("unmodelled"):
        scenario["unmodelled"] = list(dict.fromkeys(names))[:_MAX_GAPS]
    kind = scenario.get("kind", "training")
    ours = [
        Assumed(name, field_specs()[name].default, "no file says")
        for name in _ALWAYS_LISTED[kind]
        if name not in scenario
    ]
    if kind == "inference":  # a device map is then just what it seems
        ignored = [item for item in ignored if not item.key.lower().endswith(("device_map", "max_memory"))]
    return Reading(scenario, stated, [*merge.assumed.values(), *ours], ignored, merge.conflicts, merge.missing, files)


def doubts_for(reading: Reading, fields: Mapping[str, Any]) -> list[str]:
    """The `unmodelled` of a scenario that began as this reading, with its guesses weighed afresh."""
    read = ({item.field for item in reading.stated} | {item.field for item in reading.assumed}) - {"gpu"}
    changed = {name: value for name, value in fields.items() if name not in read or value != reading.scenario.get(name)}
    changed.pop("unmodelled", None)
    names = as_scenario(fields).unmodelled
    again = read_documents([file._document for file in reading.files], changed)
    return [name for name in names if name not in GUESSES] + [
        item._name for item in again.ignored if item._name in GUESSES
    ]


def _say_in_defaults(file: File) -> int:
    """A script that builds a trainer knows best which it is, and a file of common names least."""
    if file._document.form == "script" and file.format != HOME_MADE.name:
        return 3
    return {HOME_MADE.name: 0, "trainer": 1}.get(file.format, 2)


def _flags(overrides: Mapping[str, Any]) -> list[Stated]:
    checked = as_scenario({"model": "unnamed", **overrides})
    names = [name for name in map(plain_key, overrides) if name in checked.model_fields_set]
    return [Stated("flags", name, name, getattr(checked, name), (), Strength.FLAG, True) for name in names]


def _read_all(documents: list[Document], shelf: Shelf) -> tuple[list[File], list[Sheet]]:
    files: list[File] = []
    sheets: list[Sheet] = []
    for before, document in list(zip([None, *documents], documents, strict=False)):
        if document.overridden:
            continue
        under = _sheet(before) if before and before.overridden else None
        sheet = _sheet(document, under)
        tool = _read(sheet, document)
        if before and under:
            sheet.stated[:0] = _carried(before)
            its_tool = ACCELERATE if tool is LAUNCHER else tool
            files.append(File(before.name, its_tool.name, before, its_tool, 0))
        files.append(File(document.name, tool.name, document, tool, sheet.size, tool.rival(sheet)))
        sheets.append(sheet)
        if (named := sheet.says("deepspeed_file")) and not any(_is_deepspeed(other) for other in documents):
            beside = before if before and under and not document.path else document
            if pointed := shelf.data(named, beside):
                documents.append(pointed)
                sheets.append(_sheet(pointed))
                files.append(File(pointed.name, _read(sheets[-1], pointed).name, pointed, DEEPSPEED, sheets[-1].size))
    for file, sheet in zip((file for file in files if not file._document.overridden), sheets, strict=True):
        whole_file = file._document.form == "data" and not file._document.piece
        alone = whole_file or not any(other.stated or other.ignored for other in sheets)
        if alone and not sheet.stated and not sheet.ignored and file.format == HOME_MADE.name:
            raise _nothing_read(file, sheet)
    return files, sheets


def _is_deepspeed(document: Document) -> bool:
    is_mapping = document.form == "data" and isinstance(document.data, dict)
    return is_mapping and DEEPSPEED.recognises(Sheet(document.name, document.data))


def _nothing_read(file: File, sheet: Sheet) -> InputError:
    if file._document.form == "data":
        refuse_other_kind(file._document.text, file.name)
    if script := sheet.entries.get((SCRIPT,)):
        return InputError(f"{file.name} runs {quoted(script.value)} with no flag that bears on memory. Add that file.")
    if file._document.form == "script":
        return InputError(f"{file.name} loads no model and builds no trainer that we know. Try `vramplan dry-run`.")
    keys = quoted(", ".join(str(key) for key in list(sheet.data)[:5]))
    return InputError(f"{file.name} has no setting that bears on memory among its keys ({keys}).")


def _sheet(document: Document, under: Sheet | None = None) -> Sheet:
    if not document.data and document.form == "data":
        raise InputError(f"{document.name} holds no settings.")
    if not isinstance(document.data, dict):
        raise InputError(f"{document.name} is not a config: it should hold keys with values, as in `bf16: true`.")
    return Sheet(
        document.name, {key: value for key, value in document.data.items() if plain_key(key) != CARRIED}, under
    )


def _read(sheet: Sheet, document: Document) -> Tool:
    if sheet.has("workloads") and sheet.has("fleet"):
        raise InputError(f"{document.name} is a fleet plan. Open it with `vramplan plan`, or on the Team plan page.")
    if any(_OF_DIFFUSION.fullmatch(place[-1]) for place in sheet.entries):
        raise InputError(f"{document.name}: {NO_DIFFUSION}")
    tool = recognise(sheet, document.form)
    sheet.anywhere = tool.anywhere
    read_rows(tool.rows, sheet)
    if tool.name not in ("scenario", "config"):
        read_allocator(sheet)
        read_steps(sheet)
        note_unmodelled(sheet)
    if carried := _carried(document):
        _read_as_exported(sheet, tool, carried)
    return tool


def _read_as_exported(sheet: Sheet, tool: Tool, carried: list[Stated]) -> None:
    """An export gives its own scenario back, where a user's file of the same keys would be given the tool's ways."""
    if all(item.field != "batch" for item in carried):  # it wrote its batch as the cap
        sheet.stated[:] = [
            replace(item, field="batch") if item.field == "max_sequences" else item for item in sheet.stated
        ]
    sheet.stated[:0] = carried
    sheet.assumed[:] = [item for item in sheet.assumed if item.field not in _STATED_BY_EXPORTS]
    if "rows" in tool.defaults:
        sheet.assume("rows", "full", "the export names no padding")
        sheet.assume("loss", "standard", "the export names no other loss")


def _carried(document: Document) -> list[Stated]:
    comment = _CARRIED_COMMENT.search(document.text)
    fields = parse(comment[1], document.name) if comment else document.data.get(CARRIED)
    section = Sheet(document.name, {CARRIED: fields}).section(CARRIED)
    if section is None:
        return []
    section.take_fields(Strength.WEAK)
    return section.stated
