"""`torch.cuda.memory._snapshot` and its history, as PyTorch's viewer reads them."""

import sys
import time
import traceback
from collections import deque
from typing import Any

import torch

from ..device.allocator import SMALL_BYTES, ListedBlock
from ..record.vocabulary import ALLOCATE, FREE, FREE_LATE
from .card import Card
from .ledger import Ledger
from .places import is_ours
from .replacing import replace


class History:
    """What `_record_memory_history` keeps of one card, in the form that `_snapshot` documents."""

    def __init__(self, ledger: Ledger, most_entries: int) -> None:
        self.entries: deque[dict[str, Any]] = deque(maxlen=most_entries)
        self.live: dict[int, dict[str, Any]] = {}  # by address
        self._reserved = ledger.stats()["reserved_bytes"]["all"]["current"]

    def see(self, request: dict[str, int]) -> None:
        change, self._reserved = request["reserved"] - self._reserved, request["reserved"]
        entry: dict[str, Any] = {"addr": request["address"], "size": request["size"], "stream": request["stream"]}
        entry |= {"time_us": time.time_ns() // 1000, "frames": []}
        if request["action"] == ALLOCATE:
            entry["frames"] = _frames()
            self.live[request["address"]] = entry
            if change > 0:
                self.entries.append(entry | {"action": "segment_alloc", "size": change})
            self.entries.append(entry | {"action": "alloc"})
        elif request["action"] in (FREE, FREE_LATE):
            entry["frames"] = self.live.pop(request["address"], entry)["frames"]
            self.entries.extend(entry | {"action": action} for action in ("free_requested", "free_completed"))


def _segments(index: int, ledger: Ledger, history: History | None) -> list[dict[str, Any]]:
    segments: list[dict[str, Any]] = []
    for block in (*ledger.blocks(), *_expandable_blocks(ledger, history)):
        if block.starts_segment:
            segments.append({"device": index, "address": block.address, "stream": block.stream, "blocks": []})
        known = history.live.get(block.address, {}) if history and not block.is_free else {}
        described = {"address": block.address, "size": block.size, "frames": known.get("frames", [])}
        described["requested_size"] = 0 if block.is_free else known.get("size", block.size)
        segments[-1]["blocks"].append(described | {"state": "inactive" if block.is_free else "active_allocated"})
    for segment in segments:
        blocks = segment["blocks"]
        total = sum(block["size"] for block in blocks)
        used = sum(block["size"] for block in blocks if block["state"] != "inactive")
        segment |= {"total_size": total, "allocated_size": used, "active_size": used, "frames": []}
        segment |= {"requested_size": sum(block["requested_size"] for block in blocks), "segment_pool_id": (0, 0)}
        segment |= {"segment_type": "small" if total == 2 * SMALL_BYTES else "large", "is_expandable": False}
    return sorted(segments, key=lambda segment: segment["address"])


def _expandable_blocks(ledger: Ledger, history: History | None) -> list[ListedBlock]:
    """An expandable pool has no segments, so each of its live blocks is shown as one."""
    entries = history.live.values() if history and ledger.expandable else ()
    large = (entry for entry in entries if entry["size"] > SMALL_BYTES)
    return [ListedBlock(entry["stream"], True, False, entry["size"], entry["addr"]) for entry in large]


def _frames() -> list[dict[str, Any]]:
    """The innermost first."""
    frames = [(frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe()) if not is_ours(frame)]
    return [{"filename": code.co_filename, "line": line, "name": code.co_name} for code, line in frames]


def install(card: Card) -> None:
    histories: dict[int, History] = {}

    def record(enabled: Any = "all", *_: Any, max_entries: int = sys.maxsize, **__: Any) -> None:
        index = card.devices.current
        ledger = card.ledger(index)
        ledger.settle()
        if enabled:
            histories[index] = History(ledger, max_entries)
        ledger.watcher = histories[index].see if enabled else None

    def snapshot(*_: Any) -> dict[str, Any]:
        segments: list[dict[str, Any]] = []
        traces: list[list[dict[str, Any]]] = [[] for _ in range(max(card.ledgers, default=0) + 1)]
        for index, ledger in card.ledgers.items():
            segments += _segments(index, ledger, histories.get(index))
            if index in histories:
                traces[index] = list(histories[index].entries)
        return {"segments": segments, "device_traces": traces, "allocator_settings": {}, "external_annotations": []}

    replace(torch.cuda.memory, _record_memory_history=record)
    replace(torch._C, _cuda_memorySnapshot=snapshot)
