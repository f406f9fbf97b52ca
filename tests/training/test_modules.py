"""`calc.estimate_module` against real runs on the CPU."""

import gc

import pytest
import torch
from torch import nn
from torch.nn import functional

import calc
from calc import modules
from calc.trace.real import cpu_allocations, warm_step
from calc.training.rank import Rank


def convolutions(inside, outside):
    layers = [nn.Conv2d(inside, outside, 3, padding=1), nn.BatchNorm2d(outside), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Conv2d(outside, outside, 3, padding=1), nn.ReLU())


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        stages = [nn.Sequential(convolutions(a, b), nn.MaxPool2d(2)) for a, b in ((3, 16), (16, 32), (32, 64))]
        self.stages, self.head = nn.Sequential(*stages), nn.Linear(64 * 64, 10)

    def forward(self, images, labels):
        return functional.cross_entropy(self.head(self.stages(images).flatten(1)), labels)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(convolutions(a, b) for a, b in ((1, 16), (16, 32), (32, 64)))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * size, size, 2, stride=2) for size in (32, 16))
        self.up = nn.ModuleList(convolutions(2 * size, size) for size in (32, 16))
        self.out = nn.Conv2d(16, 1, 1)

    def forward(self, images):
        skipped, hidden = [], images
        for number, block in enumerate(self.down):
            hidden = block(functional.max_pool2d(hidden, 2) if number else hidden)
            skipped.append(hidden)
        for widen, block, skip in zip(self.widen, self.up, skipped[-2::-1], strict=True):
            hidden = block(torch.cat([widen(hidden), skip], 1))
        return {"loss": functional.mse_loss(self.out(hidden), images)}


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.register_buffer("future", torch.ones(128, 128, dtype=torch.bool).triu(1))

    def forward(self, hidden):
        query, key, value = self.qkv(self.first(hidden)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        weights = (query @ key.mT).masked_fill(self.future, -torch.inf).softmax(-1)
        hidden = hidden + self.mix((weights @ value).transpose(1, 2).flatten(2))
        return hidden + self.mlp(self.second(hidden))


class Gpt(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.words, self.places = nn.Embedding(1000, width), nn.Parameter(torch.zeros(128, width))
        self.blocks, self.head = nn.ModuleList(Block(width) for _ in range(4)), nn.Linear(width, 1000, bias=False)
        self.head.weight = self.words.weight

    def forward(self, tokens):
        hidden = self.words(tokens) + self.places
        for block in self.blocks:
            hidden = block(hidden)
        return functional.cross_entropy(self.head(hidden).flatten(0, 1), tokens.flatten())


def tokens(n):
    return {"tokens": torch.randint(1000, (n, 128))}


NETS = {
    ConvNet: lambda n: (torch.randn(n, 3, 64, 64), torch.randint(10, (n,))),
    UNet: lambda n: (torch.randn(n, 1, 64, 64),),
    Gpt: tokens,
}


def real_peak(build, inputs, batch):
    gc.collect()
    with cpu_allocations() as peak:
        module = build()
        optimizer = torch.optim.AdamW(module.parameters(), fused=True)
        for _ in range(2):
            with warm_step():
                given = inputs(batch)
                loss = module(**given) if isinstance(given, dict) else module(*given)
                (loss["loss"] if isinstance(loss, dict) else loss).backward()
                del given, loss
                optimizer.step()
                optimizer.zero_grad()
    return peak()


@pytest.mark.parametrize("build", NETS)
def test_the_peak_is_within_2_percent_of_a_real_run(build, monkeypatch):
    torch.set_num_threads(1)
    on_a_gpu = modules.graph_of
    monkeypatch.setattr(modules, "graph_of", lambda *given: on_a_gpu(*given)._replace(kernels="cpu"))
    monkeypatch.setattr(modules, "Rank", lambda *given: Rank(*given, block_bytes=1))
    result = calc.estimate_module(build, NETS[build], {"micro_batch": 16})
    assert result.peak_allocated_bytes == pytest.approx(real_peak(build, NETS[build], 16), rel=0.02)
    assert result.parameters == sum(parameter.numel() for parameter in build().parameters())
    assert result.warnings == () and result.verdict == "fits"


def test_a_module_far_larger_than_this_machine_gets_a_verdict_and_a_timeline():
    def huge():
        return Gpt(width=16_384)

    one, many = (calc.estimate_module(huge, tokens, fields) for fields in ({}, {"gpus": 8, "sharding": "fsdp2"}))
    assert one.parameters > 12e9 and (one.verdict, many.verdict) == ("oom", "fits")
    moments = one.timeline()
    assert moments.drop(columns=["section", "doing", "reserved"]).sum(axis=1).max() == one.peak_allocated_bytes


def test_the_scenarios_settings_apply():
    def peak(**fields):
        return calc.estimate_module(Gpt, tokens, {"micro_batch": 64} | fields).peak_allocated_bytes

    assert peak(weight_dtype="bf16") < peak() > peak(checkpointing=True)
    assert "evaluation" in calc.estimate_module(Gpt, tokens, {"eval_batch": 8}).phases


class Curious(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(256, 256)

    def forward(self, values):
        hidden = self.layer(values)
        print(hidden.mean().item(), hidden.sum(1).tolist()[0], hidden[0, :2])
        return hidden[hidden > 0].sum()


def test_it_lists_the_values_that_it_made_up():
    result = calc.estimate_module(Curious, lambda n: torch.ones(n, 256), {"micro_batch": 4})
    (warning,) = result.warnings
    assert warning.code == "made_up"
    assert all(part in warning.text for part in ("Python value is 0.0", "as a list", "mask selects every element"))


def test_the_callers_module_and_random_numbers_are_left_alone():
    module = Gpt()
    before, state = module.words.weight.clone(), torch.random.get_rng_state()
    assert calc.estimate_module(lambda: module, tokens) == calc.estimate_module(Gpt, tokens)
    assert torch.equal(torch.random.get_rng_state(), state) and torch.equal(module.words.weight, before)
    assert module(**tokens(1)).isfinite() and module.words.weight.grad is None


@pytest.mark.parametrize(
    ("build", "fields", "message"),
    [
        (lambda: nn.Linear(8, 8), {}, "must return its loss"),
        (lambda: nn.Linear(9, 1), {}, "A step of the module failed"),
        (lambda: 3, {}, "must give an nn.Module"),
        (nn.ReLU, {}, "no parameter to train"),
        (nn.Linear(8, 1), {}, "are functions"),
        (lambda: nn.Linear(8, 1), {"method": "lora"}, "build it that way"),
    ],
)
def test_a_mistake_gets_its_message(build, fields, message):
    with pytest.raises(calc.InputError, match=message):
        calc.estimate_module(build, lambda n: torch.ones(n, 8), fields)
