"""The peak of `generate` against real runs, and device maps against accelerate."""

import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from calc import InputError
from calc.serving.device_map import loading_snippet, parse_limit
from calc.units import GIB
from tests.serving.tiny import CONFIGS, generate, real_model, serve, slow_but_for


class Peak(TorchDispatchMode):
    def __init__(self, model):
        super().__init__()
        self.sizes = {id(tensor.untyped_storage()): 0 for tensor in (*model.parameters(), *model.buffers())}
        self.live = self.most = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)):
            if id(storage) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                self.live += storage.nbytes()
                weakref.finalize(storage, self.free, id(storage))
        self.most = max(self.most, self.live)
        return result

    def free(self, key):
        self.live -= self.sizes.pop(key)


WIDE = {"intermediate_size": 512}
PEAKS = {
    "grouped-query": CONFIGS["grouped-query"] | WIDE,
    "multi-head": CONFIGS["multi-head"],
    "latent": CONFIGS["latent"] | WIDE | {"v_head_dim": 24},  # as wide as the keys, or the CPU has no fused kernel
    "window": CONFIGS["all sliding"] | WIDE | {"sliding_window": 128},
    "eager attention": CONFIGS["some sliding"] | WIDE | {"sliding_window": 128},
    "experts": CONFIGS["grouped-query"] | WIDE | {"model_type": "mixtral", "num_local_experts": 4},
    "cross": CONFIGS["cross"] | {"d_ff": 512},
}


@pytest.mark.parametrize("kind", slow_but_for(PEAKS, "eager attention"))
@pytest.mark.parametrize(("dtype", "batch", "context"), [("bf16", 3, 200), ("fp32", 1, 500)])
def test_peak_is_that_of_a_real_run(kind, dtype, batch, context):
    model = real_model(PEAKS[kind], dtype)
    with Peak(model) as peak:
        generate(model, batch, context - 2, 2)
    result = serve(PEAKS[kind], engine="transformers", weight_dtype=dtype, batch=batch, context=context)
    ratio = (result.breakdown["kv_cache"] + result.breakdown["working"]) / peak.most
    # Two cases err high by design: fp32 is scaled from a bf16 trace, in which eager attention has casts that fp32
    # doesn't need; and an encoder's peak is added to the decoder's cache, which comes later.
    errs_high = kind == "cross" or (kind, dtype) == ("eager attention", "fp32")
    assert 1 <= ratio <= 1.4 if errs_high else ratio == pytest.approx(1, abs=0.02)
    assert result.weights_bytes == pytest.approx(model.get_memory_footprint(), rel=0.001)


def test_verdict_passes_through_tight():
    fields = {"engine": "transformers", "batch": 8, "context": 4096}
    device = serve("llama-3.1-8b", **fields).device_bytes
    sizes = (device.low - 1024, device.expected, device.high + 1024)
    verdicts = [
        serve("llama-3.1-8b", gpu={"base": "a100", "memory_gib": size / GIB}, **fields).verdict for size in sizes
    ]
    assert verdicts == ["oom", "tight", "fits"]


@pytest.mark.parametrize("limit", ["20GiB", "20GB", "4gb", "4Gb", "1.5GiB", "512MiB", "100KB", 12345])
def test_limits_are_read_as_accelerate_reads_them(limit):
    from accelerate.utils import convert_file_size_to_int

    assert parse_limit(limit) == convert_file_size_to_int(limit)


def test_map_is_accelerates_when_the_cache_is_negligible():
    from accelerate import infer_auto_device_map, init_empty_weights

    from calc.models.presets import find_preset

    limits = {0: "5GiB", 1: "3GiB", "cpu": "4GiB"}
    with init_empty_weights():
        model = real_model(find_preset("llama-3.1-8b").config)
    theirs = infer_auto_device_map(
        model, dict(limits), no_split_module_classes=["LlamaDecoderLayer"], clean_result=True
    )
    ours = serve("llama-3.1-8b", engine="transformers", context=1, max_memory=limits).device_map
    assert ours == dict(theirs)
    assert set(ours.values()) == {0, 1, "cpu", "disk"}


def test_map_leaves_room_for_the_cache():
    fields = {"engine": "transformers", "gpu": "rtx-4090", "max_memory": {0: "12GiB", "cpu": "64GiB"}}
    short, long = (serve("llama-3.1-8b", context=context, **fields) for context in (128, 16384))
    for result in (short, long):
        assert result.verdict == "fits"
        assert result.device_bytes.low - result.breakdown["overhead"] <= 12 * GIB
        assert result.weights_bytes + result.host_bytes == pytest.approx(2 * result.parameters, rel=1e-6)
        assert result.transfer_seconds == pytest.approx(result.host_bytes / 25e9)
        assert result.decode_tokens_per_second.high < 1 / result.transfer_seconds
    assert long.breakdown["kv_cache"] == 16384 * 131_072
    assert long.weights_bytes < short.weights_bytes - 2 * GIB
    assert serve("llama-3.1-8b", context=128, host_ram_gib=2, **fields).verdict == "oom"
    assert serve("llama-3.1-8b", context=128, quantization="nf4", **fields).host_bytes == 0


def test_bitsandbytes_offloads_its_layers_unquantised():
    result = serve(
        "llama-3.1-8b", engine="transformers", quantization="nf4", context=8, max_memory={0: "4GiB", "cpu": "32GiB"}
    )
    blocks = {part.device: part.bytes for part in result.placed if ".layers." in part.module}
    assert blocks["0"] / blocks["cpu"] == pytest.approx(0.5625 / 2, rel=0.01)


@pytest.mark.parametrize(("name", "words"), [("awq", "the-awq-checkpoint"), ("nf4", "load_in_4bit=True")])
def test_snippet_loads_the_format_that_was_sized(name, words):
    result = serve("gpt2", engine="transformers", quantization=name, max_memory={0: "8GiB"})
    assert words in loading_snippet(result.job, result.device_map)


def test_a_limit_that_holds_no_layer_and_no_cache_does_not_fit():
    assert serve("gpt2", engine="transformers", batch=64, max_memory={0: "100MiB", "cpu": "8GiB"}).verdict == "oom"


@pytest.mark.parametrize("tied", [False, True])
def test_snippet_loads_a_model_that_generates(tmp_path, monkeypatch, tied):
    real_model(CONFIGS["grouped-query"] | {"tie_word_embeddings": tied}).save_pretrained(tmp_path / "model")
    result = serve(str(tmp_path / "model"), engine="transformers", context=8, max_memory={0: 0, "cpu": "200KB"})
    assert set(result.device_map.values()) == {"cpu", "disk"}
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(loading_snippet(result.job, result.device_map), names)
    assert generate(names["model"], 1, 4, 2).sequences.shape == (1, 6)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_memory": {0: "4G"}}, "not a size that accelerate reads"),
        ({"max_memory": {"cuda:0": "4GiB"}}, "not a GPU's number"),
        ({"max_memory": {"cpu": "4GiB"}}, "needs a limit for 1 to"),
        ({"max_memory": {0: "4GiB"}, "tensor_parallel": 2}, "already says"),
        ({"max_memory": {0: "4GiB"}, "engine": "vllm"}, "only transformers"),
    ],
)
def test_bad_limits_are_named(fields, message):
    with pytest.raises(InputError, match=message):
        serve("gpt2", **{"engine": "transformers"} | fields)
