"""A recording's ending and findings as refusals, doubts, warnings and remarks. Each of them gives one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

from calc.record.vocabulary import BACKWARD, INFERENCE, LOADING
from calc.recordings.format import Finding, Place
from calc.recordings.played import Played
from calc.recordings.wastes import STEPS_TO_SEE_GROWTH, carried_bytes
from calc.results.notes import Bound, Note, doubt, refusal, remark, warning
from calc.results.words import counted, joined
from calc.units import GIB, format_bytes

GROWTH = "growing_memory"
WASTES = (GROWTH, "kept_graph", "unused_graph", "kept_gradients")
ANOTHER_CARD = (
    "A script may act otherwise on another card: it can choose its batch, precision or kernels by what it sees."
)
_LONGEST_RUN = 1_000_000  # steps. Growth that needs more to fill the card can't change a verdict.
_LEAST_SAVING = 0.01  # of the peak
_MOST_PLACES = 3


def notes_on(played: Played) -> list[Note]:
    return [*_of_ending(played), *_of_findings(played), *_of_wastes(played), *_of_card(played)]


def places_text(places: Sequence[Place]) -> str:
    named = list(dict.fromkeys(place.where for place in places))
    if len(named) > _MOST_PLACES:
        named[_MOST_PLACES:] = [f"{len(named) - _MOST_PLACES:,} more"]
    return joined(named)


def _doubt(code: str, left_out: str, bound_bytes: float, text: str) -> Note:
    more = "more memory" if bound_bytes == inf else f"up to {format_bytes(bound_bytes)} more"
    return doubt(code, (left_out,), Bound(bound_bytes), "{text}, which may need {more}.", text=text, more=more)


def _of_ending(played: Played) -> Iterator[Note]:
    contents = played.contents
    ending, where = contents.ending, contents.ending.where
    yield remark("played", "{text}", text=f"{_what_was_played(played)} {_what_was_not(played)}")
    if ending.reason == "mixed_devices":
        wording = "{where} mixes devices, so CUDA raises this error: {error}"
        yield refusal("mixed_devices", wording, where=where, error=ending.text)
    elif ending.reason == "cut_short":
        text = f"The play stopped at {where} ({ending.text.rstrip('.')}). These figures leave out the rest of the run"
        yield _doubt("cut_short", "the rest of the run", inf, text)
    elif ending.reason == "out_of_memory":
        text = f"The play ran out of memory at {where}, so the recording lacks the rest of the run"
        yield _doubt("cut_short", "the rest of the run", inf, text)
    elif ending.reason == "error":
        wording = (
            "After its steps the script raised {error} at {where}, so what follows was not played. A made-up value "
            "may be the cause, or the real run may fail there too."
        )
        yield warning("script_error", wording, error=ending.text, where=where)
    if contents.has_its_steps and not contents.is_whole and contents.steps < 2:
        text = "An optimizer's states appear in its first step, and these figures leave out the second"
        yield _doubt("one_step", "the second step", carried_bytes(played.recording) if contents.steps else inf, text)
    recovered = contents.failures[:-1] if ending.reason == "out_of_memory" else contents.failures
    if recovered:
        wording = "On the {card} the script ran out of memory {times} at {where}, caught the error and went on."
        times = "once" if len(recovered) == 1 else f"{len(recovered):,} times"
        yield warning("recovered", wording, card=played.recording.gpu.name, times=times, where=places_text(recovered))


def _what_was_played(played: Played) -> str:
    contents = played.contents
    phases = {span.phase for span in contents.spans}
    parts = ["loading"]
    if contents.steps:
        parts.append(counted(contents.steps, "optimizer step"))
    elif BACKWARD in phases:
        parts.append("forward and backward passes with no optimizer step")
    elif phases - {LOADING, INFERENCE}:
        parts.append("forward passes")
    if INFERENCE in phases:
        parts.append("passes without gradients, such as evaluation" if contents.steps else "passes without gradients")
    libraries = ", ".join(f"{name} {version}" for name, version in contents.versions.items())
    rank = f" as the first of {contents.gpus:,} processes" if contents.gpus > 1 else ""
    again = ", on a second play with no limit on memory" if contents.first_play else ""
    return f"Played{rank}{again}: {joined(parts)}" + (f" ({libraries})." if libraries else ".")


def _what_was_not(played: Played) -> str:
    contents = played.contents
    ending = contents.ending
    if contents.is_whole:
        return "The script ran to its end."
    if ending.reason != "steps":
        return f"Not reached: all after {ending.where}."
    why = f" ({ending.text.rstrip('.')})" if ending.text else ""
    text = f"Not reached: all after {ending.where}{why}, with any later step, evaluation or saving"
    if not ending.file:  # A framework's loop was ended early, and the script went on.
        text = f"Not reached: its later steps{why}, and whatever only they lead to"
    text += ". --steps N plays further"
    if contents.steps < STEPS_TO_SEE_GROWTH:
        text += f", and it takes {STEPS_TO_SEE_GROWTH} to see memory grow"
    return f"{text}."


def _of_findings(played: Played) -> Iterator[Note]:
    """What is found at several lines is said once. Made-up values have a list of their own."""
    ending = played.contents.ending
    alike: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in played.contents.findings:
        is_ending = (finding.code, finding.text, finding.where) == (ending.reason, ending.text, ending.where)
        if finding.code != "made_up" and not is_ending:
            alike[finding.code, finding.text].append(finding)
    for (code, text), findings in alike.items():
        bound = sum(inf if finding.bound_bytes is None else finding.bound_bytes for finding in findings)
        yield _of_finding(code, text, places_text(findings), bound)


def _of_finding(code: str, text: str, where: str, bound_bytes: float) -> Note:
    if code == "unknown_kernel":
        return _doubt(code, text, bound_bytes, f"At {where} we have no stand-in for {text}")
    if code == "not_played":
        return _doubt(code, text, bound_bytes, f"These figures leave out {text}")
    if code == "largest_size":
        wording = "At {where} a size depends on the model's values. We took its largest, so the run may need less."
        return doubt(code, ("how few elements the model selects",), Bound(less_bytes=inf), wording, where=where)
    if code == "plain_scan":
        wording = "Plain PyTorch was played in the place of the Hub's kernel {text}, which may take far less memory."
        return doubt(code, (f"the kernel {text}",), Bound(less_bytes=inf), wording, text=text)
    if code == "remark":
        return remark(code, "{text}", text=text)
    return warning(code, _WARNINGS[code], text=text, where=where)


_WARNINGS = {
    "mixed_devices": "{where} mixes devices, and the script caught the error: {text}",
    "allocator_setting": "The allocator's setting {text} is not played, so the reserved memory may differ.",
    "kept_graph": "{where} adds up losses that still have their graphs, so every step's graph is kept. Add "
    "loss.item() or loss.detach() instead.",
    "unused_graph": "{where} runs the model with gradients on, and no backward pass follows, so its activations are "
    "kept for nothing. Run it under torch.no_grad().",
}


def _of_wastes(played: Played) -> Iterator[Note]:
    growth, kept = played.study.growth, played.study.kept_gradients
    if growth:
        yield _of_growth(played, growth.kept_bytes, growth.origin.where)
    if kept:
        cure = "Leave out set_to_none=False" if kept.are_zeroed else "Call zero_grad() before the forward pass"
        wording = "The last step's gradients, {size:bytes}, are kept through the forward pass. {cure}"
        if kept.saving_bytes >= _LEAST_SAVING * played.fit.demand.peak:
            wording += " to save about {saving:bytes} at the step's peak."
            yield warning("kept_gradients", wording, size=kept.bytes, cure=cure, saving=kept.saving_bytes)
        else:
            wording += " to free them sooner, though the step's peak is elsewhere."
            yield remark("kept_gradients", wording, size=kept.bytes, cure=cure)


def _of_growth(played: Played, size: int, where: str) -> Note:
    steps = played.steps_until_full or 0
    wording = "Memory grows by {size:bytes} each step: tensors that {where} makes are kept."
    if played.verdict != "oom":
        wording += " At that rate the card is full after about {steps:,} steps."
    note = warning(GROWTH, wording, size=size, where=where, steps=_two_figures(steps))
    if steps > _LONGEST_RUN:
        return replace(note, severity="remark")
    if played.contents.is_whole or played.verdict == "oom":
        return note
    return replace(note, severity="doubt", left_out=("the later steps",), bound=Bound(inf))


def _two_figures(count: int) -> int:
    """Rounded down, so as not to promise steps that there is no room for."""
    unit = 10 ** max(len(str(count)) - 2, 0)
    return count // unit * unit


def _of_card(played: Played) -> Iterator[Note]:
    contents, gpu, played_on = played.contents, played.gpu, played.recording.gpu
    if not played.is_as_played:
        wording = f"It was recorded on the {{card}}. {ANOTHER_CARD}"
        if played_on.traits.ampere_features and not gpu.traits.ampere_features:
            wording += " This one has no bf16 and no FlashAttention 2."
        yield warning("another_card", wording, card=played_on.name)
    if gpu.is_mac:
        text = "The script was played on CUDA. A Mac runs other kernels, under another allocator"
        yield _doubt("not_cuda", "a Mac's kernels and allocator", inf, text)
    elif gpu.host_ram_gib is None and contents.host_bytes:
        text = "The host shares this card's memory, and these figures leave out the script's tensors there"
        yield _doubt("unified_memory", "the host's tensors", contents.host_bytes, text)
    elif not gpu.traits.cuda:
        yield remark("not_cuda", "The script was played on CUDA. ROCm has the same allocator, and other kernels.")
    if contents.cards > 1:
        wording = "One process uses {cards:,} cards. The memory is the fullest one's, and the time is their sum."
        yield remark("several_cards", wording, cards=contents.cards)
    if played.fit.spare_bytes:
        wording = "The script holds torch to {fraction:.1%} of the card's {size:bytes}."
        yield remark("memory_fraction", wording, fraction=contents.memory_fraction, size=gpu.memory_bytes)


def host_note(played: Played, host_ram_gib: float | None) -> Iterator[Note]:
    """Only the large tensors on the host are counted, so this is a warning and no verdict."""
    contents = played.contents
    processes = contents.gpus // contents.nodes
    ram_gib = host_ram_gib or played.gpu.usual_host_ram_gib(processes * contents.cards)
    if ram_gib and contents.host_bytes * processes > ram_gib * GIB:
        wording = "The script's tensors on the host take up to {size:bytes} on each machine, which {has} {ram:bytes}."
        has = "has" if host_ram_gib else "usually has"
        yield warning("host_ram", wording, size=contents.host_bytes * processes, has=has, ram=ram_gib * GIB)
