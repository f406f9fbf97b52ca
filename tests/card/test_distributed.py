"""Rank 0 of several, against the bytes that each strategy is known to hold."""

import json

import pytest

from calc.units import MIB
from tests.support.playing import EVERY_ENVIRONMENT, play

SCRIPT = """
import gc, json, os, torch, torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

dist.init_process_group("nccl")
rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
names = [None] * dist.get_world_size()
dist.all_gather_object(names, "first")
dist.barrier()
assert names == ["first"] * 4 and dist.get_backend() == "nccl" and torch.cuda.device_count() == 4

def replicated(model):
    model.append(nn.SyncBatchNorm(8192))
    return nn.parallel.DistributedDataParallel(model.to(rank), device_ids=[rank])

def flat(model):
    return FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy({nn.Linear}), device_id=rank)

def by_tensor(model):
    for layer in (*model, model):
        fully_shard(layer)
    return model

figures = {}
for strategy in (replicated, flat, by_tensor):
    torch._C._cuda_clearCublasWorkspaces()
    before = torch.cuda.memory_allocated()  # FSDP1's hooks keep its shards alive.
    model = strategy(nn.Sequential(*(nn.Linear(8192, 8192, bias=False) for _ in range(8))))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(3):
        torch.cuda.reset_peak_memory_stats()
        optimizer.zero_grad()
        model(torch.ones(2, 8192, device=rank)).sum().backward()
        optimizer.step()
    figures[strategy.__name__] = torch.cuda.memory_allocated() - before, torch.cuda.max_memory_allocated() - before
    del model, optimizer
    gc.collect()
print(json.dumps(figures))
"""
LAYER, WORKSPACES = 256 * MIB, 2 * 8.125 * MIB
MODEL = 8 * LAYER


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("environment", EVERY_ENVIRONMENT)
def test_ddp_and_both_fsdps_under_torchrun(environment):
    played = play(SCRIPT, launcher="torchrun --nproc-per-node 4", environment=environment, steps=None)
    figures = json.loads(played.printed.splitlines()[-1])
    # The weights, their gradients and two moments. DDP has the gradients again in its buckets.
    for name, held in {"replicated": 5 * MODEL, "flat": 4 * MODEL / 4, "by_tensor": 4 * MODEL / 4}.items():
        assert figures[name][0] == pytest.approx(held + WORKSPACES, rel=0.001), name
    for name in ("flat", "by_tensor"):  # A whole layer and its gradient at least, and the next one's prefetch.
        assert 2 * LAYER <= figures[name][1] - figures[name][0] + MODEL / 4 < 8 * LAYER

    recording = played.recording
    assert (recording["gpus"], recording["steps"], recording["rings"]) == (4, 9, 1)
    crossed = dict.fromkeys((3, 6, 9), 0)
    for span in recording["spans"]:
        if span["step"] in crossed:
            crossed[span["step"]] += span["work"].get("collective_bytes", 0)
    # An all-reduce is a scatter and a gather. FSDP gathers for each pass, and scatters once (arXiv:1910.02054).
    assert list(crossed.values()) == pytest.approx([2 * MODEL, 3 * MODEL, 3 * MODEL], rel=0.001)


@pytest.mark.slow
def test_several_cards_in_one_process():
    script = """
        import torch
        model = torch.nn.DataParallel(torch.nn.Linear(8192, 8192, bias=False).cuda())
        model(torch.ones(4096, 8192)).sum().backward()
        assert model.module.weight.grad.device == torch.device("cuda:0")
        print(torch.cuda.max_memory_allocated(1) // 2**20)
        torch.ones(2, device=0) + torch.ones(2, device=1)
    """
    played = play(script, gpus_per_node=2)
    assert played.recording["cards"] == 2 and "cuda:0 and cuda:1" in played.recording["ending"]["text"]
    # The second card has a replica and then its gradient, half of the rows in and out, and two workspaces.
    assert int(played.printed.split()[0]) == pytest.approx(256 + 2 * 64 + 16, abs=1)


@pytest.mark.slow
def test_lightning_starts_no_further_ranks():
    script = """
        import lightning, torch
        print("started")
        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(8192, 8192, bias=False)
            def training_step(self, rows):
                return self.layer(rows).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())
        loader = torch.utils.data.DataLoader(torch.ones(100, 8192))
        lightning.Trainer(devices=4, strategy="ddp", max_epochs=2).fit(Module(), loader)
    """
    played = play(script, environment="new", gpus_per_node=4)
    assert played.printed.count("started") == 1 and (played.recording["gpus"], played.recording["steps"]) == (4, 3)
    assert played.recording["peak_allocated_bytes"] >= 3 * LAYER  # the weight, its gradient and its bucket
