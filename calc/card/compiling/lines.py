"""Gives each buffer of a compiled forward pass the line of the script that it was traced from."""

import re
from functools import partial
from typing import Any

from torch._inductor.codegen.wrapper import PythonWrapperCodegen
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.virtualized import V

from ..card import Card
from ..places import Place, place_in_file
from ..replacing import wrap
from ..storages import booking_of

_FRAME = re.compile(r'File "(.+)", line (\d+), in (\S+)')


def install(card: Card) -> None:
    extern_kernels.virtual_label = partial(_label, card)

    @wrap(PythonWrapperCodegen, "make_buffer_allocation")
    def allocation(usual: Any, wrapper: Any, buffer: Any) -> str:
        return _labelled(usual(wrapper, buffer), buffer)

    @wrap(PythonWrapperCodegen, "make_buffer_reuse")
    def reuse(usual: Any, wrapper: Any, old: Any, new: Any, *arguments: Any, **keywords: Any) -> str:
        return _labelled(usual(wrapper, old, new, *arguments, **keywords), new)


def _labelled(statement: str, buffer: Any) -> str:
    """A fused buffer comes from several operations, and the last of them has made it."""
    origins = getattr(buffer, "origins", ())
    if V.graph.is_backward or not origins:
        return statement
    node = buffer.get_origin_node() or max(origins)
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    places = [place for file, line, _ in frames if (place := place_in_file(file, int(line)))]
    if not places:
        return statement
    operation = getattr(node.target, "__name__", "").partition(".")[0]
    label = f"{buffer.get_name()}, {tuple(places[-1])!r}, {operation!r}, {frames[-1][2]!r}"
    return f"{statement.partition('#')[0].rstrip()}; extern_kernels.virtual_label({label})"


def _label(card: Card, tensor: Any, place: tuple[str, int], operation: str, within: str) -> None:
    """A buffer that is used again keeps the line of its last use."""
    if booking := booking_of(tensor):
        booking.ledger.origins[booking.number] = card.origin_number(Place(*place), operation, within)
