"""The room that a fit of `generate` leaves the allocator, against a full-size pass played through it."""

from contextlib import closing
from math import prod

import pytest
import torch

from calc.device.allocator import SMALL_BYTES
from calc.device.program import rounded
from calc.models.presets import find_preset
from calc.record.blocks import BlockRecorder
from calc.record.cuda import cuda_rules
from calc.record.hollow import hollow_out
from calc.record.vocabulary import WORKSPACE
from calc.trace.building import build_model
from tests.serving.tiny import serve
from tests.support.card import Card


def events_of_generate(preset, batch, length):
    """The prompt and two decoding steps, each of which replaces every cache tensor."""
    model = build_model(find_preset(preset).config, "bf16").eval()
    hollow_out(model)
    tokens, recorder, cache = torch.ones(batch, length, dtype=torch.long), BlockRecorder(), None
    with torch.no_grad(), cuda_rules(has_flash=True), closing(recorder), recorder:
        for ids in (tokens, tokens[:, :1], tokens[:, :1]):
            cache = model(input_ids=ids, cache=cache, use_cache=True, logits_to_keep=1).cache
    return [event for segment in recorder.segments for event in segment.events if event[0].kind != WORKSPACE]


def least_reserved(events):
    """On a card with no room to spare, where the allocator gives back all that it can."""
    card, blocks = Card(0, descending=True), {}
    for storage, change in events:
        size = rounded(prod(storage.factors))
        if size > SMALL_BYTES and change > 0:
            blocks[storage] = card.allocate(size)
        elif size > SMALL_BYTES:
            card.free(blocks.pop(storage))
    return card.state["limit"]


@pytest.mark.parametrize(("preset", "batch", "length"), [("phi-3-mini", 8, 1024), ("llama-3.2-1b", 8, 4300)])
def test_a_fit_covers_what_the_allocator_strands(preset, batch, length):
    result = serve(preset, engine="transformers", batch=batch, context=length)
    beside = result.breakdown["weights"] + result.breakdown["overhead"]
    reserved = beside + least_reserved(events_of_generate(preset, batch, length))
    assert result.device_bytes.low <= reserved <= result.needed_bytes
