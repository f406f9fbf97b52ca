"""The allocator's machine code, which is kept from one start to the next."""

import sys

import pytest
import wasmtime

from calc.device import allocator


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setattr(allocator, "cache_from_source", lambda _: str(tmp_path / "allocator.pyc"))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    return tmp_path / "allocator.cwasm"


def exports(name):
    module = allocator._machine_code(wasmtime.Engine(), bytes(wasmtime.wat2wasm(f'(module (func (export "{name}")))')))
    return [export.name for export in module.exports]


def test_it_is_used_again_only_for_the_same_source(kept):
    assert exports("old") == ["old"]
    written = kept.stat().st_ino
    assert exports("old") == ["old"] and kept.stat().st_ino == written
    assert exports("new") == ["new"]


def test_damaged_code_is_compiled_again(kept):
    exports("play")
    whole = kept.read_bytes()
    kept.write_bytes(whole[:100] + bytes([whole[100] ^ 1]) + whole[101:])
    assert exports("play") == ["play"] and kept.read_bytes() == whole
