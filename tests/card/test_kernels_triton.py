"""Triton's kernels on the virtual card, and Liger's against its published figures and the engine."""

import importlib.util
from pathlib import Path

import pytest

from calc.card.kernels.pointers import uses_of
from tests.support.measuring import measured, texts

KERNELS = """
def spread(source, target):
    tl.store(target + tl.arange(0, 8), tl.load(source))

class helper:
    fn = spread

def gather(table, ids, output, unused, count):
    rows = tl.load(ids + tl.program_id(0))
    place = output + rows * count
    values = tl.load(table + rows).to(unused.dtype.element_ty)
    for _ in range(count):
        later = place
        tl.store(pointer=later, value=values)

def through_helper(first, second, total):
    helper(first, target=second)
    tl.atomic_add(total, 1)

def with_descriptors(left, right, output):
    output.store([0, 0], tl.dot(left.load([0, 0]), tl.load(tl.make_block_ptr(right))))

def with_given_function(values, ids, change):
    change(values)
    tl.load(ids)
"""


def test_what_a_kernel_reads_and_writes_is_told_from_its_source(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    spec = importlib.util.spec_from_file_location("kernels", tmp_path / "kernels.py")
    kernels = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(kernels)

    def uses(name):
        found = uses_of(getattr(kernels, name))
        return found.read, found.written - {"count"}, found.has_product

    assert uses("gather") == ({"table", "ids"}, {"output"}, False)
    assert uses("through_helper") == ({"first", "total"}, {"second", "total"}, False)
    assert uses("with_descriptors") == ({"left", "right"}, {"output"}, True)
    assert uses("with_given_function") == ({"values", "ids"}, {"values"}, False)


SCRIPT = """
import triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128)], ["count"], restore_value=["values"])
@triton.heuristics({"IS_EVEN": lambda given: given["count"] % given["BLOCK"] == 0})
@triton.jit
def scale(values, ids, picked, count, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):
    places = tl.load(ids + tl.arange(0, BLOCK))
    tl.store(values + places, 2 * tl.load(values + places))
    tl.store(picked + tl.arange(0, BLOCK), places)

@triton.jit
def product(left, right, output, M, N, K):
    tl.store(output, tl.dot(tl.load(left), tl.load(right)))

@triton.jit
def attend(query, output):
    tl.store(output, tl.dot(tl.load(query), tl.load(query)))

@torch.library.triton_op("mine::square", mutates_args=())
def square(matrix: torch.Tensor) -> torch.Tensor:
    copy, output = matrix.clone(), torch.empty_like(matrix)
    torch.library.wrap_triton(product)[(1,)](matrix, copy, output, *matrix.shape, len(matrix))
    return output

values, ids = torch.ones(2**20, device="cuda"), torch.arange(8, device="cuda")
picked = torch.zeros_like(ids)
for name in ("tuning", "tuned"):
    measure(name, lambda: scale[lambda given: (8 // given["BLOCK"],)](values, ids, picked, 8))
seen["ids"], seen["made up before"] = ids.tolist(), len(PLAY.card.findings)
picked.tolist()
matrix = torch.ones(512, 512, device="cuda", dtype=torch.half)
measure("square", lambda: square(matrix))
attend[(1,)](matrix, matrix)
seen["host"] = error_of(lambda: attend[(1,)](matrix.cpu(), matrix))
seen["compile"] = error_of(lambda: triton.compile("kernel.ttir"))
seen["arch"] = triton.runtime.driver.active.get_current_target().arch
"""


@pytest.mark.slow
@pytest.mark.parametrize("environment", ["new", "old"])
def test_a_launch_is_counted_and_nothing_is_compiled(environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TRITON_CACHE_AUTOTUNING", "1")
    played, seen = measured(SCRIPT, environment=environment, allow_writes=True)
    assert not Path("cache").exists()
    assert seen["arch"] == 80

    # The first call holds a copy of what the kernel changes, and the buffer that clears the cache.
    assert seen["tuning"]["peak"] == (4 + 256) * 2**20
    assert +seen["tuned"] == {"kernels": 1, "bytes": 2 * 4 * 2**20 + 2 * 8 * 8}
    # The ids were only read, so they stay real. What was written is made up when Python reads it.
    assert (seen["ids"], seen["made up before"]) == (list(range(8)), 1)
    assert any("all zeros" in text for text in texts(played, "made_up"))

    assert (seen["square"]["kept"], seen["square"]["peak"]) == (2**19, 2**20)
    assert seen["square"]["half_flops"] == 2 * 512**3
    assert [text.split()[-1] for text in texts(played, "remark")] == ["attend."]
    assert "cannot be accessed from Triton" in seen["host"] and played.findings("mixed_devices")
    assert seen["compile"].startswith("Unplayable")
