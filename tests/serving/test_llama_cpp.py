import csv

import pytest

import calc
from calc import InputError
from calc.accuracy.serving import measured_runs
from calc.store import PRESETS
from calc.units import GIB, MIB
from tests.serving.gguf_files import write_gguf
from tests.serving.tiny import serve

Q4 = {"engine": "llama.cpp", "quantization": "q4_k_m"}


def test_logged_buffers_of_llama_3_8b():
    """llama.cpp logs 4.3 GiB of weights on the GPU, 281.81 MiB on the CPU and a cache of 1,024 MiB."""
    result = serve("llama-3-8b", gpu="rtx-3090", **Q4)
    assert result.breakdown["weights"] / GIB == pytest.approx(4.3, abs=0.01)
    assert result.host_bytes / MIB == pytest.approx(281.81, abs=0.01)
    assert (result.breakdown["kv_cache"], result.gpu_layers, result.verdict) == (1024 * MIB, 33, "fits")


def test_every_published_rate_is_inside_its_range():
    with (PRESETS / "measured" / "decode.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["tokens_per_second"]]
    assert len(rows) == 18
    for row in rows:
        fields = {name: row[name] for name in ("gpu", "quantization", "context")}
        rate = serve(row["model"], engine="llama.cpp", **fields).decode_tokens_per_second
        assert rate.low <= float(row["tokens_per_second"]) <= rate.high, row


def test_layers_that_do_not_fit_stay_in_ram():
    split, whole = (serve("llama-3-70b", gpu=gpu, **Q4) for gpu in ("rtx-4090", "l40s"))
    assert (split.verdict, whole.gpu_layers) == ("oom", 81)
    assert f"{split.gpu_layers} of 81 layers" in split.headline
    on_gpu = sum(part.bytes for part in split.placed if part.device == "0") + (split.gpu_layers - 1) * 8192 * 4096
    assert 21.5 * GIB < on_gpu < 22.5 * GIB
    assert on_gpu + split.host_bytes == split.checkpoint_bytes + split.kv_bytes_per_sequence
    assert split.decode_tokens_per_second.expected < whole.decode_tokens_per_second.expected / 3
    assert serve("llama-3-70b", gpu="rtx-4090", pipeline_parallel=2, **Q4).gpu_layers == 81


@pytest.mark.parametrize("fields", [{"gpu": "rtx-4090", "host_ram_gib": 8}, {"gpu": "m2-max-32gb"}])
def test_it_does_not_run_where_the_other_layers_have_no_room(fields):
    result = serve("llama-3-70b", **Q4, **fields)
    assert (result.verdict, result.gpu_layers) == ("oom", None) and "It runs" not in result.headline


def test_smaller_types_are_smaller():
    names = ("none", "q8_0", "q6_k", "q5_k_m", "q5_k_s", "q4_k_m", "q4_k_s", "q4_0", "q3_k_m", "q2_k")
    sizes = [serve("llama-3.1-8b", engine="llama.cpp", quantization=name).checkpoint_bytes for name in names]
    assert sizes == sorted(set(sizes), reverse=True)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"quantization": "awq"}, "doesn't load awq"),
        ({"kv_dtype": "fp8"}, "no fp8 cache"),
        ({"tensor_parallel": 2}, "pipeline_parallel"),
    ],
)
def test_refusals_name_their_cause(fields, message):
    with pytest.raises(InputError, match=message):
        serve("llama-3-8b", **Q4 | fields)


@pytest.mark.parametrize(("model", "layer_bytes"), [("mistral-7b", 4096), ("phi-3-mini", 12_288)])
def test_some_windows_are_ignored(model, layer_bytes):
    assert serve(model, context=32_768, **Q4).breakdown["kv_cache"] == 32 * layer_bytes * 32_768


def test_published_runs_with_experts_in_ram():
    for row, scenario, _ in measured_runs("experts.csv"):
        result = calc.estimate(scenario)
        assert (result.verdict == "fits") == (row["ran"] == "True"), row
        if row["device_bytes"]:
            assert result.device_bytes.expected == pytest.approx(int(row["device_bytes"]), rel=0.08), row


def test_an_moe_is_told_how_many_layers_experts_go_to_ram():
    fields = {"gpu": "rtx-3060-12gb", "context": 16_384, **Q4}
    whole = serve("qwen3-30b-a3b", **fields)
    layers = whole.fewest_cpu_expert_layers
    assert whole.verdict == "oom" and f"--n-cpu-moe {layers}" in whole.headline
    enough, fewer = (serve("qwen3-30b-a3b", **fields, cpu_expert_layers=count) for count in (layers, layers - 1))
    assert enough.verdict == "fits" != fewer.verdict and enough.gpu_layers == 49
    assert enough.breakdown["weights"] + enough.host_bytes == enough.checkpoint_bytes
    assert enough.decode_tokens_per_second.expected > whole.decode_tokens_per_second.expected
    assert serve("qwen3-30b-a3b", **fields, cpu_expert_layers=layers, host_ram_gib=4).verdict == "oom"
    assert serve("qwen3-30b-a3b", **fields, host_ram_gib=4).fewest_cpu_expert_layers is None


def test_unequal_cards_take_layers_by_their_memory():
    fields = {"gpu": "rtx-4090", "other_gpus": "rtx-3060-12gb", "engine": "llama.cpp", "quantization": "q6_k"}
    by_memory, halved = serve("qwen3-32b", **fields), serve("qwen3-32b", **fields, tensor_split="1,1")
    assert (by_memory.verdict, by_memory.scenario.gpus) == ("fits", 2)
    assert sum(part.device == "0" for part in by_memory.placed) == 44  # of 65, at 23.0 GiB free to 11.3
    assert halved.verdict == "oom" and "on the RTX 3060 12GB" in halved.headline
    two_fast = serve("qwen3-32b", **fields | {"other_gpus": "rtx-4090"})
    assert by_memory.decode_tokens_per_second.expected < 0.75 * two_fast.decode_tokens_per_second.expected
    with pytest.raises(InputError, match="a share for each of the 2 cards"):
        serve("qwen3-32b", **fields, tensor_split="1,1,1")


@pytest.mark.parametrize(("kind", "bits"), [(41, 1.125), (42, 2.25)])
def test_the_newest_types_are_read(tmp_path, kind, bits):
    half, small = (write_gguf(tmp_path / f"{type}.gguf", matrix_type=type) for type in (1, kind))
    sizes = [serve(file, engine="llama.cpp").checkpoint_bytes for file in (half, small)]
    assert sizes[1] / sizes[0] == pytest.approx(bits / 16, rel=0.01)


def test_a_draft_file_is_not_taken_for_the_model(tmp_path):
    for name, layers in (("eagle3-model-Q4_K_M", 1), ("mtp-model-Q4_K_M", 1), ("the-model-Q4_K_M", 6)):
        write_gguf(tmp_path / f"{name}.gguf", layers=layers)
    assert serve(str(tmp_path), engine="llama.cpp").gpu_layers == 7
    draft = str(tmp_path / "mtp-model-Q4_K_M.gguf")
    with pytest.raises(InputError, match="is a draft for another model"):
        serve(draft, engine="llama.cpp")
    assert serve(str(tmp_path), engine="llama.cpp", draft_model=draft).verdict == "fits"
