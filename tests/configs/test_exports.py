import ast
import json
import shlex

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import calc
from calc.cli import vramplan
from calc.configs.exports import export
from calc.configs.reading import open_content, read_documents
from tests.configs.helpers import SAMPLES, figures, picked, read_text

MODEL = {"model": "llama-3.2-1b", "gpu": "l4", "micro_batch": 2, "grad_accum": 3, "seq_len": 700, "tokens": 1e8}
TRAINING = [
    {},
    {"checkpointing": False, "attention": "eager", "optimizer": "adamw_torch", "autocast": "none"},
    {
        "method": "lora",
        "lora_rank": 8,
        "lora_targets": "q_proj,v_proj",
        "lora_dropout": 0.1,
        "loss": "fused",
        "gpus": 2,
        "sharding": "zero1",
    },
    {"gpus": 16, "sharding": "zero3", "offload": "all", "offload_checkpoints": True},
    {"gpus": 4, "sharding": "zero2", "weight_dtype": "bf16", "autocast": "none"},
]
FSDP = [
    {"gpus": 4, "sharding": "fsdp2", "offload": "all", "sync_each_batch": True},
    {"gpus": 16, "sharding": "fsdp1", "hybrid_shard": True},
]
SERVING = [
    {},
    {
        "batch": 32,
        "context": 2000,
        "kv_dtype": "fp8",
        "quantization": "fp8",
        "tensor_parallel": 2,
        "gpus": 4,
        "gpu": "h100-sxm",
    },
    {"quantization": "awq", "engine_version": "0.10.0"},
]
CASES = [
    *(
        (form, MODEL | fields)
        for form in ("trainer", "trl", "deepspeed", "accelerate", "scenario")
        for fields in TRAINING
        if (form, fields.get("loss")) != ("trl", "fused")  # which TRL refuses
    ),
    ("trl", MODEL | TRAINING[2] | {"loss": "chunked"}),
    *((form, MODEL | fields) for form in ("trainer", "trl", "accelerate", "scenario") for fields in FSDP),
    *((form, MODEL | {"method": "qlora"}) for form in ("trainer", "accelerate", "scenario")),
    ("trl", MODEL | {"method": "qlora", "kbit_upcast": False, "adapter_dtype": "bf16", "loss": "chunked"}),
    ("trl", MODEL | {"objective": "dpo"}),
    *((form, {"model": "gpt3-small"}) for form in ("trainer", "trl", "deepspeed")),
    *(
        (form, {"kind": "inference", "model": "llama-3.1-8b"} | fields)
        for form in ("vllm", "scenario")
        for fields in SERVING
    ),
]


def read_back(exported):
    return read_documents([open_content(exported.text, exported.file_name)]).scenario


def cannot_express(exported):
    return " ".join(note for note in exported.notes if "can't express" in note)


@pytest.mark.parametrize(("form", "fields"), CASES)
def test_an_export_reads_back_as_the_same_estimate(form, fields):
    exported = export(form, calc.Scenario(**fields))
    assert not cannot_express(exported)
    assert figures(calc.estimate(read_back(exported))) == figures(calc.estimate(fields))


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.sampled_from(["trainer", "trl", "deepspeed", "accelerate"]),
    st.fixed_dictionaries(
        {"model": st.just("gpt2")},
        optional={
            "gpus": st.sampled_from([2, 16]),
            "sharding": st.sampled_from(["ddp", "zero1", "zero2", "zero3", "fsdp1", "fsdp2"]),
            "offload": st.sampled_from(["optimizer", "all"]),
            "weight_dtype": st.just("bf16"),
            "autocast": st.just("none"),
            "master_weights": st.booleans(),
            "optimizer": st.sampled_from(["adamw_bnb_8bit", "lamb", "sgd"]),
            "method": st.sampled_from(["lora", "qlora"]),
            "reduce_bucket_size": st.just(1000),
            "sharded_init": st.booleans(),
            "reshard_after_forward": st.booleans(),
            "grad_accum": st.just(4),
        },
    ),
)
def test_an_export_gives_the_same_estimate_or_says_why_not(form, fields):
    assume((fields.get("sharding"), fields.get("optimizer")) != ("fsdp2", "adamw_bnb_8bit"))  # refused
    exported = export(form, calc.Scenario(**fields))
    assume(not cannot_express(exported))
    assert figures(calc.estimate(read_back(exported))) == figures(calc.estimate(fields))


@pytest.mark.parametrize(
    ("form", "fields", "named"),
    [
        ("trainer", {"loss": "chunked"}, "loss: chunked (it will be standard)"),
        ("trainer", {"optimizer": "muon"}, "optimizer: muon"),
        ("trl", {"offload": "optimizer"}, "sharding: none (it will be zero2)"),
        ("trl", {"method": "qlora"}, "kbit_upcast: true"),
        ("deepspeed", {"weight_dtype": "bf16"}, "master_weights: false"),
        ("deepspeed", {"gpus": 2, "sharding": "fsdp2"}, "sharding: fsdp2 (it will be zero3)"),
        ("accelerate", {"gpus": 2, "sharding": "zero2", "reduce_bucket_size": 5}, "reduce_bucket_size: 5"),
        ("vllm", {"kind": "inference", "engine": "llama.cpp"}, "engine: llama.cpp"),
    ],
)
def test_it_says_what_a_format_cannot_express(form, fields, named):
    assert named in cannot_express(export(form, calc.Scenario(model="llama-3.2-1b", **fields)))


def test_users_text_stays_text(tmp_path):
    folder = tmp_path / 'it\'s $(mine)\n""" ; model'
    folder.mkdir()
    config = {"model_type": "llama", "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(config))
    scenario, name = calc.Scenario(model=str(folder)), str(folder.resolve())
    assert name in [
        node.value for node in ast.walk(ast.parse(export("trainer", scenario).text)) if isinstance(node, ast.Constant)
    ]
    assert yaml.safe_load(export("trl", scenario).text)["model_name_or_path"] == name
    command = export("vllm", calc.Scenario(model=str(folder), kind="inference")).text
    assert shlex.split(command, comments=True)[:3] == ["vllm", "serve", name]


def test_the_command_prints_only_the_config_on_standard_output():
    outcome = CliRunner().invoke(vramplan, ["export", "trl", str(SAMPLES / "axolotl.yml"), "--micro-batch", "1"])
    assert yaml.safe_load(outcome.stdout)["per_device_train_batch_size"] == 1
    assert "@@ line 6\n-micro_batch_size: 4\n+micro_batch_size: 1" in outcome.stderr


def test_a_format_of_the_other_kind_is_refused():
    with pytest.raises(calc.InputError, match="kind: inference"):
        export("vllm", calc.Scenario(model="gpt2"))


def exported_from(text, form, **flags):
    reading = read_text(text, **flags)
    return export(form, calc.Scenario(**reading.scenario), reading)


def test_an_export_keeps_what_the_users_file_said():
    text = "base_model: /mine/gpt2\nadapter: lora\nlora_alpha: 5\nlearning_rate: 3e-4\nnum_epochs: 2\nhf_token: x"
    own = {"model_name_or_path": "/mine/gpt2", "lora_alpha": 5, "learning_rate": 3e-4, "num_train_epochs": 2}
    written = yaml.safe_load(exported_from(text, "trl").text)
    assert own.items() <= written.items() and "hf_token" not in written
    script = exported_from(text, "trainer").text
    assert "lora_alpha=5," in script and "learning_rate=0.0003," in script
    schedule = '{"zero_optimization": {"stage": 2}, "gradient_clipping": 0.5}'
    assert json.loads(exported_from(schedule, "deepspeed", model="gpt2").text)["gradient_clipping"] == 0.5


def test_a_servers_own_flags_are_kept_with_its_secrets_as_variables():
    flags = "--port 81 --enforce-eager --no-enable-prefix-caching --max-num-seqs 7"
    exported = exported_from(f"vllm serve gpt2 {flags} --api-key s3cret --x https://me:s3cret@host", "vllm", batch=2)
    assert set(flags.split()) <= set(exported.text.split())
    assert "s3cret" not in repr(exported) and '--api-key "${VLLM_API_KEY:?}"' in exported.text
    assert picked(read_text(exported.text), ["batch", "max_sequences"]) == {"batch": 2, "max_sequences": 7}


@pytest.mark.parametrize(
    ("fields", "stated"),
    [({}, False), ({"engine_version": "0.10.0"}, False), ({"gpu_memory_utilization": 0.9}, True)],
)
def test_the_utilisation_is_left_out_at_its_default(fields, stated):
    text = export("vllm", calc.Scenario(kind="inference", model="gpt2", **fields)).text
    assert ("--gpu-memory-utilization" in text) is stated


@pytest.mark.parametrize("gpu", ["rtx-3060-12gb", "h100-sxm"])
def test_llama_cpp_gets_the_cache_that_its_layers_were_counted_for(gpu):
    fields = {"kind": "inference", "engine": "llama.cpp", "model": "qwen3-32b", "gpu": gpu, "quantization": "q4_k_m"}
    fields |= {"batch": 3, "context": 4000, "kv_dtype": "q8_0"}
    exported, result = export("llama.cpp", calc.Scenario(**fields)), calc.estimate(fields)
    words = shlex.split(exported.text.replace("\\\n", ""), comments=True)
    flags = dict(zip(words[1::2], words[2::2], strict=True))
    wanted = {"-c": "12000", "-np": "3", "-ctk": "q8_0", "-ctv": "q8_0", "-ngl": str(result.gpu_layers)}
    assert wanted.items() <= flags.items() and not cannot_express(exported)
    assert figures(calc.estimate(read_back(exported))) == figures(result)


@pytest.mark.parametrize(
    ("fields", "words", "mended"),
    [
        ({"model": "qwen3-4b", "quantization": "nf4"}, "no built-in bitsandbytes", {"engine_version": "0.27.0"}),
        ({"model": "qwen3-4b", "quantization": "mxfp4", "gpu": "t4"}, "no mxfp4 kernels", {"gpu": "l4"}),
        ({"model": "gemma-3-1b", "weight_dtype": "fp16"}, "refuses this model in fp16", {"weight_dtype": "bf16"}),
    ],
)
def test_what_vllm_refuses_neither_fits_nor_is_exported(fields, words, mended):
    fields = fields | {"kind": "inference"}
    result = calc.estimate(fields)
    assert result.verdict == "oom" and words in result.headline
    with pytest.raises(calc.InputError, match=words):
        export("vllm", calc.Scenario(**fields))
    assert calc.estimate(fields | mended).verdict == "fits"


def test_without_bf16_vllm_loads_gemma_3_in_fp32():
    assert calc.estimate({"kind": "inference", "model": "gemma-3-1b", "gpu": "t4"}).scenario.weight_dtype == "fp32"
