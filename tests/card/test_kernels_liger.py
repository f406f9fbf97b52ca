"""Liger's own code on the virtual card, against the engine's stand-ins for it."""

import json
from pathlib import Path

import pytest

import calc
from tests.support.measuring import measured, texts

CONFIG = {
    **{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 32_000, "hidden_size": 1024},
    **{"intermediate_size": 4096, "num_hidden_layers": 4, "num_attention_heads": 16, "num_key_value_heads": 4},
    "max_position_embeddings": 4096,
}
SCRIPT = """
import transformers
from liger_kernel.transformers import apply_liger_kernel_to_llama

apply_liger_kernel_to_llama()
config = transformers.AutoConfig.from_pretrained("model", use_cache=False)
with torch.device("cuda"):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
ids = torch.ones(8, 4096, dtype=torch.long, device="cuda")
for _ in range(2):
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(input_ids=ids, labels=ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.mark.slow
def test_a_model_with_ligers_kernels_agrees_with_the_engine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(CONFIG))
    played, _ = measured(SCRIPT, environment="new")
    run = {"model": str(tmp_path / "model"), "gpu": "a100-sxm-80gb", "micro_batch": 8, "seq_len": 4096}
    run |= {"weight_dtype": "bf16", "autocast": "bf16", "checkpointing": False, "fused_kernels": True, "loss": "fused"}
    assert played.recording["peak_allocated_bytes"] == pytest.approx(calc.estimate(run).peak_allocated_bytes, rel=0.01)
    # The labels pass through the loss's kernel, and stay real.
    assert not texts(played, "unknown_kernel") and not any("zeros" in text for text in texts(played, "made_up"))
