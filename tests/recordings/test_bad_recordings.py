"""A file that is damaged, too large or not ours gets one clear message."""

import copy
import json
import random
from array import array

import pytest

from calc.access import Access, acting_as
from calc.errors import InputError
from calc.record.vocabulary import ACTION_BITS, FREE, MOST_ALLOCATIONS
from calc.recordings.answer import result_of
from calc.recordings.recording import read_recording
from calc.recordings.study import Study
from calc.report.recording import played_report
from tests.support.recordings import answer, finding, packed, run_on, trained, unpacked

GOOD = trained(kept_bytes=4096).recording(findings=[finding("unknown_kernel", "my::scan", 100)])
TEXT = json.dumps(GOOD).encode()
EVENTS = list(array("i", unpacked(GOOD["events"])))
A_FREE = next(event for event in EVENTS if event % 2**ACTION_BITS == FREE)


def with_column(name, content):
    return GOOD | {"allocations": GOOD["allocations"] | {name: content}}


def with_events(events):
    return GOOD | {"events": packed(array("i", events))}


def with_sizes(size):
    return with_column("sizes", packed(array("q", [size] * (len(unpacked(GOOD["allocations"]["sizes"])) // 8))))


FAULTS = {
    "cut short": (TEXT[:-40], "cut short"),
    "newer": (GOOD | {"version": 2}, "Upgrade vramplan"),
    "no version": (GOOD | {"version": "1"}, "states no version"),
    "a key is missing": ({key: value for key, value in GOOD.items() if key != "spans"}, "'spans' is missing"),
    "NaN": (GOOD | {"memory_fraction": float("nan")}, "'memory_fraction' is wrong"),
    "infinite work": (GOOD | {"spans": [GOOD["spans"][0] | {"work": {"bytes": 1e999}}]}, "spans.0.work.bytes"),
    "unknown card": (GOOD | {"gpu": "rtx-9999"}, "not a known GPU"),
    "unknown ending": (GOOD | {"ending": GOOD["ending"] | {"reason": "fine"}}, "ending.reason"),
    "spans reversed": (GOOD | {"spans": GOOD["spans"][::-1]}, "out of order"),
    "more steps": (GOOD | {"steps": 9}, "count of steps"),
    "a lower peak": (GOOD | {"peak_allocated_bytes": 1}, "peaks are not those"),
    "a higher peak": (GOOD | {"peak_allocated_bytes": 2**40, "peak_reserved_bytes": 2**40}, "peaks are not those"),
    "not base64": (GOOD | {"events": "é!"}, "can't be unpacked"),
    "half a column": (with_column("sizes", GOOD["allocations"]["sizes"][:24]), "sizes are cut short"),
    "a bomb": (with_column("kinds", packed(bytes(4 * MOST_ALLOCATIONS))), "which is the limit"),
    "uneven columns": (with_column("kinds", packed(b"\1")), "differ in length"),
    "a negative size": (with_sizes(-1), "impossible size"),
    "too many bytes": (with_sizes(2**52), "more bytes than any machine"),
    "no origin": (GOOD | {"origins": GOOD["origins"][:1]}, "has no origin"),
    "freed twice": (with_events([*EVENTS, A_FREE]), "freed twice"),
    "freed first": (with_events([A_FREE, *(event for event in EVENTS if event != A_FREE)]), "before it is made"),
    "made twice": (with_events([0, *EVENTS]), "once, in order"),
    "too large": (TEXT + b" " * 2**25, "limits are 32 MiB"),
    "too many values": (TEXT[:-1] + b', "more": [' + b"0," * 2_000_000 + b"0]}", "2,000,000 JSON values"),
    "too deep": (TEXT[:-1] + b', "more": ' + b"[" * 100_000, "is not JSON"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(fault):
    recording, message = FAULTS[fault]
    outcome = run_on(recording, "estimate")
    assert outcome.exit_code == 2 and outcome.stdout == ""
    assert message in outcome.stderr and "run.json" in outcome.stderr and outcome.stderr.count("\n") == 1


@pytest.mark.parametrize("content", [b"", b"[]", b'{"format": "other"}', b"\x80\x04pickle"])
def test_another_file_is_no_recording(content):
    with pytest.raises(InputError, match="is not a recording"):
        read_recording("other.json", content)


def test_keys_may_come_in_any_order_and_with_others():
    resaved = json.dumps(GOOD | {"added_later": 1}, sort_keys=True, indent=2).encode("utf-8-sig")
    assert answer(resaved) == answer(GOOD)


def test_a_stranger_may_unpack_less_than_the_owner():
    content = json.dumps(with_column("kinds", packed(bytes(MOST_ALLOCATIONS // 2)))).encode()
    with pytest.raises(InputError, match="differ in length"):
        read_recording("run.json", content)
    with acting_as(Access(owner=False)), pytest.raises(InputError, match="This server opens"):
        read_recording("run.json", content)


def test_a_recordings_text_stays_text():
    hostile = "{size:bytes} \x1b[2J [red]x"
    findings = [finding(code, hostile) | {"file": hostile} for code in ("made_up", "not_played", "mixed_devices")]
    output = run_on(GOOD | {"findings": findings}, "estimate").output
    assert "\x1b" not in output and output.count("{size:bytes}") >= 3


ODD_VALUES = [None, True, -1, 0, 1, 2, 2**31 - 1, 2**70, 0.5, 1e30, "", "\ud800", "finished", "out_of_memory", [], {}]


def mutated(chance):
    recording = copy.deepcopy(GOOD)
    holder = recording
    while True:
        key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (holder[key] and isinstance(holder[key], dict | list) and chance.random() < 0.85):
            break
        holder = holder[key]
    if key in ("events", "sizes", "streams", "origins", "kinds") and isinstance(holder[key], str):
        content = bytearray(unpacked(holder[key]))
        content[chance.randrange(len(content))] = chance.choice([0, 1, 2, 5, 9, 64, 255])
        holder[key] = packed(content)
    elif chance.random() < 0.15:
        del holder[key]
    else:
        holder[key] = chance.choice(ODD_VALUES)
    return json.dumps(recording).encode()


@pytest.mark.parametrize("count", [300, pytest.param(6000, marks=pytest.mark.slow)])
def test_any_change_gives_an_answer_or_a_message(count):
    chance, answers = random.Random(count), 0
    for _ in range(count):
        try:
            study = Study(read_recording("run.json", mutated(chance)))
            result = result_of(study, chance.choice([{}, {"gpu": "h100-sxm"}, {"gpu": "rtx-3060-12gb"}]))
            json.dumps(result.to_dict(), allow_nan=False, ensure_ascii=False).encode()
            assert played_report(result).headline
            answers += 1
        except InputError as error:
            assert len(str(error).encode()) < 500
    assert count / 10 < answers < count * 0.9
