"""Files of weights load without being read or fetched."""

import json
import re

import pytest
import torch
from safetensors.torch import save, save_file

from calc.errors import InputError
from tests.dryrun import workshop
from tests.support.playing import play

slow = pytest.mark.slow
every_torch = pytest.mark.parametrize("environment", ["main", *(pytest.param(n, marks=slow) for n in ("new", "old"))])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    workshop.fill(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return tmp_path


@every_torch
def test_large_floats_are_neither_read_nor_written_and_ids_are(environment, folder):
    state = {"weight": torch.ones(1024, 1024), "ids": torch.arange(2**17)}
    torch.save(state, "real.pt")
    torch.save(state, "legacy.pt", _use_new_zipfile_serialization=False)
    save_file(state, "real.safetensors", {"by": "test"})
    played = play(folder / "loading.py", environment=environment)
    assert "sums 0.0 0.0" in played.printed and played.findings("made_up")
    assert all(int(size) < 4096 for size in re.search(r"sizes (\d+) (\d+)", played.printed).groups())


@slow
def test_a_file_that_the_script_fetches_gives_its_shapes_or_loads_unread(mock_hub, monkeypatch):
    body, ranges = save({"weight": torch.ones(512, 512)}), []

    def header_only(request):
        ranges.append(request.headers.get("Range"))
        return 206, {}, body[:1000]

    mock_hub.route("a/b", "model.safetensors", header_only)
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setenv("HF_ENDPOINT", mock_hub.url)
    script = f"""
        import torch
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file
        state = load_file(hf_hub_download("a/b", "model.safetensors"), device="cuda")
        assert torch.cuda.memory_allocated() == state["weight"].nbytes == 2**20
        model = torch.nn.Linear(512, 512).cuda()
        model.load_state_dict(torch.load(hf_hub_download("a/b", "model.pt")))
        model.load_state_dict(torch.hub.load_state_dict_from_url("{mock_hub.url}/model.pth"))
        torch.load(hf_hub_download("a/b", "model.pt"))["model"]
    """
    with pytest.raises(InputError, match=r"looks inside model\.pt.*script\.py, line 9"):
        play(script)
    assert all(ranges) and {path for _, path, _ in mock_hub.requests} == {"/a/b/resolve/main/model.safetensors"}


@slow
@pytest.mark.parametrize("environment", ["new", "old"])
def test_from_pretrained_places_casts_and_adapts_as_it_is_asked(environment, folder):
    config = workshop.CONFIG | {"hidden_size": 1024, "intermediate_size": 4096, "tie_word_embeddings": True}
    (folder / "tiny/config.json").write_text(json.dumps(config))
    script = """
        import gc, peft, torch, torchvision, transformers
        def load(**options):
            gc.collect()
            assert not torch.cuda.memory_allocated()
            return transformers.AutoModelForCausalLM.from_pretrained("tiny", **options)
        def assert_holds(module):
            size = sum(weight.nbytes for weight in module.parameters() if weight.is_cuda)
            assert size <= torch.cuda.memory_allocated() < size + 2**20, (size, torch.cuda.memory_allocated())
            return size

        assert assert_holds(load(dtype=torch.float16)) == 0
        assert assert_holds(load(dtype=torch.float32, device_map="auto")) == 4 * 31_593_472
        model = load(dtype="auto", device_map={"": 0})
        assert assert_holds(model) == 2 * 31_593_472 and model.lm_head.weight is model.model.embed_tokens.weight
        model.load_adapter("adapter")
        assert assert_holds(model) > 2 * 31_593_472
        del model
        assert assert_holds(peft.PeftModel.from_pretrained(load(dtype="auto").cuda(), "adapter")) > 2 * 31_593_472

        model = load(dtype="auto", device_map="auto", max_memory={0: "50MB", "cpu": "1GB"})
        assert set(model.hf_device_map.values()) == {0, "cpu"} or set(model.hf_device_map.values()) == {"cpu"}
        assert assert_holds(model) < 50e6
        assert model.generate(torch.ones(1, 4, dtype=torch.long).cuda(), max_new_tokens=3).shape == (1, 7)
        for name in ("resnet18", "densenet121"):
            torchvision.models.get_model(name, weights="DEFAULT").cuda()
    """
    assert play(script, environment=environment).recording["ending"]["reason"] == "finished"
