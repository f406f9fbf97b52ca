"""A folder as a user's would be: scripts, rows, and a tiny model whose weights can't be read."""

import json
import shutil
from hashlib import sha256
from pathlib import Path

LENGTHS = [5 + 7 * row % 56 for row in range(120)]  # in words, each of which is one token
CONFIG = {
    **{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "torch_dtype": "bfloat16", "vocab_size": 128},
    **{"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "max_position_embeddings": 512},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0, "eos_token_id": 1},
}
_WORDS = ["<pad>", "</s>", "<unk>", *(f"w{number}" for number in range(100))]
_TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": {word: number for number, word in enumerate(_WORDS)}, "unk_token": "<unk>"},
}
MODEL_FILES = {
    "config.json": CONFIG,
    "tokenizer.json": _TOKENIZER,
    "tokenizer_config.json": {
        **{"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>", "eos_token": "</s>"},
        "model_input_names": ["input_ids", "attention_mask"],
    },
    "model.safetensors": "not weights",
}
_ADAPTER = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 2, "target_modules": ["q_proj"]}
_TRACKER = "raise SystemExit('the real tracker was loaded')\n"


def fill(folder):
    shutil.copytree(Path(__file__).parent / "scripts", folder, dirs_exist_ok=True)
    files = {f"tiny/{name}": json.dumps(content) for name, content in MODEL_FILES.items()}
    files |= {"adapter/adapter_config.json": json.dumps(_ADAPTER), "wandb.py": _TRACKER}
    texts = (" ".join(f"w{place}" for place in range(length)) for length in LENGTHS)
    files["rows.jsonl"] = "\n".join(json.dumps({"text": text}) for text in texts)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def serve_model(hub):
    """The tiny model on a Hub, with what huggingface_hub's own downloads ask of one."""
    commit, files = "0" * 40, {name: json.dumps(content).encode() for name, content in MODEL_FILES.items()}
    about = {"id": "someone/tiny", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
    tree = [{"type": "file", "path": name, "size": len(body), "oid": commit} for name, body in files.items()]
    pages = {"/api/models/someone/tiny": json.dumps(about).encode()}
    for revision in ("main", commit):
        pages[f"/api/models/someone/tiny/revision/{revision}"] = json.dumps(about).encode()
        pages[f"/api/models/someone/tiny/tree/{revision}"] = json.dumps(tree).encode()
        pages |= {f"/someone/tiny/resolve/{revision}/{name}": body for name, body in files.items()}

    class Routes(dict):
        def get(self, request, default):
            path = request[1]
            if path not in pages:
                return lambda _: (404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b"")
            return lambda _: (200, {"ETag": sha256(pages[path]).hexdigest(), "X-Repo-Commit": commit}, pages[path])

    hub.routes = Routes()
