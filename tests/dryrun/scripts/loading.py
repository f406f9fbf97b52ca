"""Loads the real files that its test has written, and what it saves itself. Each assertion holds on a real GPU too."""

import pickle
from pathlib import Path

import numpy
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

WEIGHT_BYTES, IDS = 4 * 2**20, torch.arange(2**17)


def check(state, device):
    assert {tensor.device.type for tensor in state.values()} == {device}
    assert torch.cuda.memory_allocated() == (WEIGHT_BYTES + IDS.nbytes if device == "cuda" else 0)
    assert state["weight"].shape == (1024, 1024) and state["ids"].tolist() == IDS.tolist()


check(torch.load("real.pt"), "cpu")
check(torch.load("real.pt", "cuda", mmap=True), "cuda")
check(torch.load("real.pt", {"cpu": "cuda:0"}, weights_only=False), "cuda")
check(torch.load("real.pt", lambda storage, _: storage.cuda()), "cuda")
check(torch.load("legacy.pt", torch.device("cuda")), "cuda")
with Path("real.pt").open("rb") as file:
    check(torch.load(file, "cuda:0"), "cuda")
check(load_file("real.safetensors"), "cpu")
check(load_file("real.safetensors", device="cuda"), "cuda")
with safe_open("real.safetensors", "pt", device=0) as file:
    assert file.metadata() == {"by": "test"} and file.get_slice("weight")[:8].shape == (8, 1024)
    check({name: file.get_tensor(name) for name in file.keys()}, "cuda")  # noqa: SIM118 - it is no dict

torch.save(torch.load("real.pt", "cuda"), "own.pt")
check(torch.load("own.pt"), "cuda")
check(torch.load("own.pt", "cpu"), "cpu")
save_file(load_file("real.safetensors", device="cuda"), "own.safetensors")
check(load_file("own.safetensors", device="cuda"), "cuda")

images = torch.from_numpy(numpy.ones(2**20, "float32"))
assert pickle.loads(pickle.dumps(images)).numpy().sum() == 2**20

print("sizes", *(Path(name).stat().st_size - IDS.nbytes for name in ("own.pt", "own.safetensors")))
print("sums", torch.load("real.pt")["weight"].numpy().sum(), load_file("real.safetensors")["weight"].numpy().sum())
