"""Exact sizes from safetensors and GGUF headers, in a folder and on a mock Hub."""

import json
import struct

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save

from calc import InputError
from calc.access import Access, acting_as
from calc.models import checkpoints
from calc.models.gguf_header import read_header
from tests.serving.tiny import CONFIGS, real_model, serve

LLAMA = CONFIGS["grouped-query"] | {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64}


@pytest.fixture(autouse=True)
def forget_headers():
    checkpoints._answers.clear()
    checkpoints._errors.clear()


@pytest.fixture(scope="module")
def fp8_tensors():
    """The MLPs in fp8, which the config doesn't mention."""
    tensors = real_model(LLAMA).state_dict()
    return {name: value.to(torch.float8_e4m3fn) if "mlp" in name else value for name, value in tensors.items()}


def test_a_folder_gives_quantised_sizes_that_its_config_hides(tmp_path, fp8_tensors):
    unused = {"model.layers.4.mlp.up_proj.weight": torch.zeros(512, 256), "mtp.fc.weight": torch.zeros(9, 9)}
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    (tmp_path / "model.safetensors").write_bytes(save(fp8_tensors | unused))
    loaded = sum(tensor.nbytes for tensor in fp8_tensors.values())
    result = serve(str(tmp_path), engine="transformers", gpu="h100")
    assert result.weights_bytes == pytest.approx(loaded, abs=1024)
    assert result.checkpoint_bytes == loaded + sum(tensor.nbytes for tensor in unused.values())
    assert serve(str(tmp_path), tensor_parallel=2).weights_bytes < 0.6 * serve(str(tmp_path)).weights_bytes + 2**19
    assert serve(str(tmp_path), quantization="nf4").weights_bytes == serve(LLAMA, quantization="nf4").weights_bytes


def test_plain_weights_take_the_dtype_they_are_loaded_in(tmp_path):
    real_model(LLAMA, "fp32").save_pretrained(tmp_path, max_shard_size="2MB")
    result = serve(str(tmp_path), engine="transformers")
    assert result.checkpoint_bytes == 4 * result.parameters
    assert result.weights_bytes == pytest.approx(2 * result.parameters, abs=1024)


def ranged(content, sent):
    def answer(request):
        part = content[: int(request.headers["Range"].partition("-")[2]) + 1]
        sent.append(len(part))
        return 206, {}, part

    return answer


def test_the_hub_is_asked_for_headers_only_and_once(mock_hub, fp8_tensors):
    shards = {f"part-{n}.safetensors": dict(list(fp8_tensors.items())[n::2]) for n in range(2)}
    index = {"weight_map": {tensor: file for file, tensors in shards.items() for tensor in tensors}}
    sent = []
    mock_hub.add("acme/fp8", LLAMA)
    mock_hub.add("acme/fp8", index, "model.safetensors.index.json")
    for file, tensors in shards.items():
        mock_hub.route("acme/fp8", file, ranged(save(tensors), sent))
    total = sum(tensor.nbytes for tensor in fp8_tensors.values())
    assert [serve("acme/fp8", batch=batch).checkpoint_bytes for batch in (1, 2)] == [total, total]
    assert len(sent) == 2 and sum(sent) < total / 10


@pytest.mark.parametrize("reply", [(200, {}, b"not a checkpoint"), (503, {}, b"")])
def test_unreadable_headers_leave_a_result_and_a_note(mock_hub, reply):
    mock_hub.add("acme/broken", LLAMA)
    mock_hub.route("acme/broken", "model.safetensors", lambda _: reply)
    result = serve("acme/broken")
    assert result.weights_bytes == serve(LLAMA).weights_bytes
    assert any("headers were not read" in note for note in result.notes)


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def gguf(architecture="llama", file_type=15, tokens=96):
    """The header of two layers in q4_k, with a q6_k head, and its tensors' bytes."""
    counts = {"block_count": 2, "embedding_length": 256, "feed_forward_length": 512, "context_length": 4096}
    counts |= {"attention.head_count": 4, "attention.head_count_kv": 2}
    entries = [text("general.architecture") + struct.pack("<I", 8) + text(architecture)]
    numbers = {"general.file_type": file_type} | {f"{architecture}.{key}": value for key, value in counts.items()}
    entries += [text(key) + struct.pack("<II", 4, value) for key, value in numbers.items()]
    entries.append(text("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, tokens) + text("word") * tokens)
    rows = {
        "attn_q": 256,
        "attn_k": 128,
        "attn_v": 128,
        "attn_output": 256,
        "ffn_up": 512,
        "ffn_gate": 512,
        "ffn_down": 512,
    }
    tensors = [(f"blk.{n}.{name}.weight", count, 12) for n in range(2) for name, count in rows.items()]
    tensors += [("token_embd.weight", 96, 12), ("output.weight", 96, 14)]
    infos = [text(name) + struct.pack("<IQQIQ", 2, 256, count, kind, 0) for name, count, kind in tensors]
    header = struct.pack("<4sIQQ", b"GGUF", 3, len(infos), len(entries)) + b"".join(entries + infos)
    return header, sum(count * {12: 144, 14: 210}[kind] for _, count, kind in tensors)


def test_a_gguf_file_gives_its_model_and_exact_size(tmp_path):
    header, size = gguf(tokens=100_000)
    (tmp_path / "tiny.gguf").write_bytes(header)
    for model in (tmp_path / "tiny.gguf", tmp_path):
        result = serve(str(model), engine="llama.cpp")
        assert (result.weights_bytes, result.scenario.quantization, result.rough) == (size, "q4_k_m", False)
        assert result.kv_bytes_per_sequence == 4096 * 2 * 2 * 2 * 64 * 2
    assert serve(str(tmp_path), engine="llama.cpp", quantization="q8_0").weights_bytes > 1.8 * size
    with pytest.raises(InputError, match=r"Set engine to llama\.cpp"):
        serve(str(tmp_path / "tiny.gguf"))
    with acting_as(Access(owner=False)), pytest.raises(InputError, match="Give its URL"):
        serve(str(tmp_path / "tiny.gguf"), engine="llama.cpp")


def test_a_gguf_repository_offers_the_type_asked_for(mock_hub):
    header, size = gguf(file_type=14)
    files = [
        "mmproj-Q4_K_S.gguf",
        "tiny-Q4_K_M.gguf",
        "small/tiny-Q4_K_S-00001-of-00002.gguf",
        "small/tiny-Q4_K_S-00002-of-00002.gguf",
    ]
    listing = json.dumps({"siblings": [{"rfilename": name} for name in files]}).encode()
    mock_hub.routes["GET", "/api/models/acme/tiny-GGUF/revision/main"] = lambda _: (200, {}, listing)
    mock_hub.add("acme/tiny-GGUF", header, files[2])
    extra = struct.pack("<4sIQQ", b"GGUF", 3, 1, 0) + text("output_norm.weight") + struct.pack("<IQIQ", 1, 256, 0, 0)
    mock_hub.add("acme/tiny-GGUF", extra, files[3])
    for model in ("acme/tiny-GGUF", f"https://huggingface.co/acme/tiny-GGUF/blob/main/{files[2]}?download=true"):
        assert serve(model, engine="llama.cpp", quantization="q4_k_s").checkpoint_bytes == size + 1024


def test_an_architecture_we_do_not_read_is_rough(tmp_path):
    (tmp_path / "new.gguf").write_bytes(gguf("newcomer")[0])
    assert serve(str(tmp_path / "new.gguf"), engine="llama.cpp").rough


@given(st.integers(0, 2400), st.binary(max_size=8), st.booleans())
def test_a_damaged_header_is_read_or_refused(tmp_path_factory, at, damage, cut):
    header = gguf()[0]
    folder = tmp_path_factory.mktemp("gguf")
    (folder / "a.gguf").write_bytes(header[:at] + damage + (b"" if cut else header[at + len(damage) :]))
    try:
        assert all(size >= 0 for size in read_header(folder, "a.gguf").sizes.values())
    except InputError as error:
        assert "no GGUF header" in str(error)


@pytest.mark.parametrize("tensors", [[], ["token_embd.weight"]])
def test_a_gguf_file_with_no_layers_is_refused(tmp_path, tensors):
    header = gguf()[0]
    metadata = header[16 : header.index(text("blk.0.attn_q.weight"))]
    infos = b"".join(text(name) + struct.pack("<IQQIQ", 2, 256, 96, 12, 0) for name in tensors)
    (tmp_path / "vocab.gguf").write_bytes(struct.pack("<4sIQ", b"GGUF", 3, len(tensors)) + metadata + infos)
    with pytest.raises(InputError, match="holds no weights of a layer"):
        serve(str(tmp_path / "vocab.gguf"), engine="llama.cpp")


def test_a_gguf_url_may_name_a_pull_request_and_a_folder(mock_hub):
    header, size = gguf()
    listing = json.dumps({"siblings": [{"rfilename": f"{folder}/a-Q4_K_M.gguf"} for folder in ("big", "small")]})
    mock_hub.routes["GET", "/api/models/acme/two/revision/refs%2Fpr%2F3"] = lambda _: (200, {}, listing.encode())
    mock_hub.routes["GET", "/acme/two/resolve/refs%2Fpr%2F3/small/a-Q4_K_M.gguf"] = lambda _: (200, {}, header)
    for view in ("tree/refs/pr/3/small", "blob/refs/pr/3/small/a-Q4_K_M.gguf"):
        assert serve(f"https://huggingface.co/acme/two/{view}", engine="llama.cpp").checkpoint_bytes == size
