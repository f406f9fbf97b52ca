"""Runs allocator.c, which has the allocator's rules, as WebAssembly."""

import atexit
import sys
import zlib
from contextlib import suppress
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import numpy as np

from calc.store import write_whole
from calc.units import MIB

COMPILED = Path(__file__).with_suffix(".wasm")
SMALL_BYTES = MIB  # up to here a request goes to the small pool
Integers = np.ndarray[Any, np.dtype[np.int64]]

_NO_LIMIT = 2**62
STATE = (
    *("limit", "expandable", "descending", "watched_failure", "next_address"),
    *("reserved", "releases", "failures", "first_failed_entry", "listed_request", "listed_at", "listed_count"),
)
_INTEGER = np.dtype("<i8")


@cache
def _module() -> tuple[Any, Any]:
    import wasmtime

    config = wasmtime.Config()
    config.parallel_compilation = False
    # By default each instance takes 4 GiB of addresses, which a login node's `ulimit -v` may not allow.
    config.memory_reservation = config.memory_reservation_for_growth = 16 * MIB
    config.memory_guard_size = 2**16
    engine = wasmtime.Engine(config)
    module = _machine_code(engine, COMPILED.read_bytes())
    # Left to the interpreter's teardown, they outlive their library and print a traceback.
    atexit.register(engine.close)
    atexit.register(module.close)
    return engine, module


def _machine_code(engine: Any, wasm: bytes) -> Any:
    """Compiling takes 12 ms, so the code is kept beside Python's bytecode, which is trusted as much."""
    import wasmtime

    kept = Path(cache_from_source(__file__)).with_suffix(".cwasm")

    def checksum(code: bytes) -> bytes:
        return zlib.crc32(wasm + code).to_bytes(4)

    with suppress(OSError, wasmtime.WasmtimeError):  # it refuses the code of another version or processor
        stored = kept.read_bytes()
        if stored[:4] == checksum(stored[4:]):
            return wasmtime.Module.deserialize(engine, stored[4:])
    module = wasmtime.Module(engine, wasm)
    if not sys.dont_write_bytecode:
        code = bytes(module.serialize())
        with suppress(OSError):
            write_whole(kept, checksum(code) + code)
    return module


class Allocator:
    """One instance of the module. Pools, blocks and arrays are addresses in its memory."""

    def __init__(self, limit: float, *, expandable: bool, descending: bool, watched_failure: int = 0) -> None:
        import wasmtime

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
