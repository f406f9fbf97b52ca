"""Runs allocator.c, which has the allocator's rules, as WebAssembly."""

import atexit
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import wasmtime

from calc.units import MIB

COMPILED = Path(__file__).with_suffix(".wasm")
SMALL_BYTES = MIB  # A request up to this size goes to the small pool.
Integers = np.ndarray[Any, np.dtype[np.int64]]

_NO_LIMIT = 2**62
STATE = (
    *("limit", "expandable", "descending", "watched_failure", "next_address"),
    *("reserved", "releases", "failures", "first_failed_entry", "listed_request", "listed_at", "listed_count"),
)
_INTEGER = np.dtype("<i8")


@cache
def _module() -> tuple[wasmtime.Engine, wasmtime.Module]:
    config = wasmtime.Config()
    config.parallel_compilation = False
    # By default each instance takes 4 GiB of addresses, which a login node's `ulimit -v` may not allow.
    config.memory_reservation = config.memory_reservation_for_growth = 16 * MIB
    config.memory_guard_size = 2**16
    engine = wasmtime.Engine(config)
    module = wasmtime.Module(engine, COMPILED.read_bytes())
    # Left to the interpreter's teardown, they outlive their library and print a traceback.
    atexit.register(engine.close)
    atexit.register(module.close)
    return engine, module


class Allocator:
    """One instance of the module. Pools, blocks and arrays are addresses in its memory."""

    def __init__(self, limit: float, *, expandable: bool, descending: bool, watched_failure: int = 0) -> None:
        engine, module = _module()
        self._store = wasmtime.Store(engine)
        self._exports: Any = wasmtime.Instance(self._store, module, []).exports(self._store)
        self._state_at = self.call("shared_state")
        self.write(np.array([int(min(limit, _NO_LIMIT)), expandable, descending, watched_failure]), self._state_at)

    def call(self, function: str, *arguments: int) -> Any:
        return self._exports[function](self._store, *arguments)

    @property
    def state(self) -> dict[str, int]:
        return dict(zip(STATE, self.read(self._state_at, len(STATE)).tolist(), strict=True))

    def read(self, address: int, count: int) -> Integers:
        return self._integers(address, count).copy()

    def write(self, integers: Integers, address: int | None = None) -> int:
        address = address or int(self.call("take_memory", integers.size * _INTEGER.itemsize))
        self._integers(address, integers.size)[:] = integers.ravel()
        return address

    def _integers(self, address: int, count: int) -> Integers:
        """A view, which holds only until the next call: the memory moves as it grows."""
        return np.frombuffer(self._exports["memory"].get_buffer_ptr(self._store), _INTEGER, count, address)
