"""Custom operators and native extensions on the virtual card: each is played, named as a doubt, or ends the play."""

import shutil
import subprocess
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import unavailable
from tests.support.measuring import measured, texts
from tests.support.playing import play

MIB = 2**20
OPERATORS = """
@torch.library.custom_op("mine::square", mutates_args=(), device_types="cuda")
def square(matrix: torch.Tensor) -> torch.Tensor:
    return matrix.clone() @ matrix

square.register_autograd(lambda ctx, gradient: square(gradient))

# To the card, a kernel that it can't see is like one in C++.
library = torch.library.Library("mine", "FRAGMENT")
library.define("double(Tensor values) -> Tensor")
library.define("select(Tensor values) -> Tensor")
torch.library.register_fake("mine::double", lambda values: values.new_empty(2, *values.shape))
torch.library.register_fake("mine::select", lambda values: values.new_empty(torch.library.get_ctx().new_dynamic_size()))

matrix = torch.ones(512, 512, device="cuda", requires_grad=True)
(matrix @ matrix).sum().backward()  # cuBLAS takes its workspaces.
measure("python", lambda: square(matrix)).sum().backward()
with torch.inference_mode():
    measure("inference", lambda: square(matrix))
measure("hidden", lambda: torch.ops.mine.double(matrix.detach()))
seen["small"] = list(torch.ops.mine.double(torch.ones(3, device="cuda")).shape)
torch.ops.mine.select(matrix.detach())
seen["cupy"] = error_of(lambda: matrix.detach().__cuda_array_interface__)
seen["dlpack"] = error_of(lambda: matrix.detach().__dlpack__())

import ctypes, os, pycuda
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
seen["visible"] = [os.environ["CUDA_VISIBLE_DEVICES"], getenv(b"CUDA_VISIBLE_DEVICES").decode()]
"""


@pytest.mark.parametrize("environment", ["main", pytest.param("old", marks=pytest.mark.slow)])
def test_custom_operators_and_other_runtimes(environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pycuda.py").touch()
    played, seen = measured(OPERATORS, environment=environment)
    for name in ("python", "inference"):
        assert (seen[name]["kept"], seen[name]["peak"], seen[name]["fp32_flops"]) == (MIB, 2 * MIB, 2 * 512**3)
    assert (seen["hidden"]["kept"], seen["small"]) == (2 * MIB, [2, 3])
    assert all(seen[name].startswith("Unplayable") for name in ("cupy", "dlpack"))
    doubts = [(finding["text"], finding["bound_bytes"]) for finding in played.findings("unknown_kernel")]
    assert doubts[0] == ("mine.double", 3 * MIB) and doubts[2] == ("mine.select", None)
    assert len(doubts) == 5
    assert seen["visible"] == ["0", ""]  # CUDA's driver would find no real card.


# It has nvcc's section and pybind11's way of documenting. Its functions would end the process.
EXTENSION = r"""
#include <Python.h>
__attribute__((section(".nv_fatbin"), used)) static const char kernels[] = "kernels";
int launch(void *address) { abort(); }
static PyObject *run(PyObject *self, PyObject *arguments) { abort(); }
static PyObject *version(PyObject *self, PyObject *arguments) { return PyLong_FromLong(7); }
static PyMethodDef methods[] = {
    {"update", run, METH_VARARGS, "update(arg0: list[torch.Tensor]) -> None\n"},
    {"scan", run, METH_VARARGS, "scan(arg0: torch.Tensor) -> torch.Tensor\n"},
    {"version", version, METH_VARARGS, "version() -> int\n"},
    {0},
};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "fused", 0, -1, methods};
PyMODINIT_FUNC PyInit_fused(void) { return PyModule_Create(&module); }
"""
CALLS = """
import ctypes, torch, fused
from torch.utils import cpp_extension

counts = torch.arange(1, 5, device="cuda")
assert fused.version() == 7
fused.update([counts])
fused.update(counts.data_ptr())
counts.tolist()
ctypes.CDLL("./fused.so").launch(ctypes.c_void_p(counts.data_ptr()))
built = cpp_extension.load("built", ["absent.cu"], build_directory=".")
try:
    built.forward(counts)
except RuntimeError:
    pass
fused.scan(counts)
"""


def test_a_cuda_extension_is_never_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not shutil.which("cc"):
        unavailable("there is no C compiler")
    Path("fused.c").write_text(EXTENSION)
    libraries = Path(find_spec("torch").origin).parent / "lib"
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries},--no-as-needed", "-ltorch_cpu"]
    include = sysconfig.get_path("include")
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{include}", "fused.c", "-o", "fused.so", *linking], check=True)
    played = play(CALLS)
    assert texts(played, "unknown_kernel") == {"fused.update", "fused.so: launch", "built.forward", "fused.scan"}
    assert any("all zeros" in text for text in texts(played, "made_up"))
    ending = played.recording["ending"]
    assert (ending["reason"], ending["line"]) == ("cut_short", 15) and "fused.scan needs a real GPU" in ending["text"]


VISION = """
from torchvision import ops

def hollow(*shape):
    return torch.randn(shape, device="cuda", requires_grad=True)

boxes = torch.tensor([[0, 0, 9, 9], [0, 0, 9, 10], [20, 20, 30, 30.0]], device="cuda")
seen["known"] = ops.nms(boxes, torch.tensor([3, 2, 1.0], device="cuda"), 0.5).tolist()
many, scores = hollow(8192, 4).detach(), hollow(8192).detach()
seen["kept"] = len(measure("nms", lambda: ops.nms(many, scores, 0.5)))
classes = hollow(2**15).long()
measure("by class", lambda: ops.batched_nms(hollow(2**15, 4).detach(), hollow(2**15).detach(), classes, 0.5))
images, offsets, weight = hollow(4, 64, 32, 32), hollow(4, 18, 32, 32), hollow(64, 64, 3, 3)
regions = hollow(1024, 5).detach()
measure("align", lambda: ops.roi_align(images, regions, 8)).sum().backward()
measure("deform", lambda: ops.deform_conv2d(images, offsets, weight, padding=1)).sum().backward()
seen["gradients"] = [tensor.grad.shape == tensor.shape for tensor in (images, offsets, weight)]
"""


@pytest.mark.slow
@pytest.mark.parametrize("environment", ["new", "old"])
def test_torchvisions_operators(environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    played, seen = measured(VISION, environment=environment)
    assert (seen["known"], seen["kept"], seen["gradients"]) == ([0, 2], 8192, [True] * 3)
    assert seen["nms"]["peak"] == pytest.approx(8192**2 / 8, rel=0.04)
    assert "non-maximum suppression keeps every box" in texts(played, "made_up")
    assert seen["by class"]["kept"] == 8 * 2**15 and seen["by class"]["kernels"] < 50
    assert seen["align"]["kept"] == 4 * 1024 * 64 * 8 * 8
    # The output is 1 MiB, and the patches nine times the input's.
    assert seen["deform"]["kept"] == pytest.approx(MIB, abs=2048)
    assert seen["deform"]["peak"] == pytest.approx(12 * MIB, abs=2048)
    assert not played.findings("unknown_kernel")
