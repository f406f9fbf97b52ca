import csv

import pytest

from calc import InputError
from calc.store import PRESETS
from calc.units import GIB, MIB
from tests.inference.tiny import serve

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
    on_gpu = sum(part.bytes for part in split._placed if part.device == "0") + (split.gpu_layers - 1) * 8192 * 4096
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
