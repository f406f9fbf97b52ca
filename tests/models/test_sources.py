"""Where a model can come from, and the guards on each way."""

import gzip
import json
import time

import pytest

import calc
from calc.access import Access, acting_as
from calc.models import hub
from calc.models.screening import screened
from calc.models.source import load_model
from calc.store import cache_folder
from tests.support import need_hub
from tests.support.hub import MockHub
from tests.training.support import SMALL

LLAMA = SMALL["llama"]
STRANGER = Access(owner=False, machine_token=False)


def holder(token):
    return acting_as(Access(False, False, token))


def on_disk():
    return b"".join(gzip.decompress(path.read_bytes()) for path in cache_folder().glob("*.gz"))


def test_a_file_a_folder_a_mapping_and_the_hub_give_the_same(tmp_path, mock_hub):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    mock_hub.add("lab/small", LLAMA)
    ways = (LLAMA, tmp_path, str(tmp_path / "config.json"), "lab/small", "https://huggingface.co/lab/small/tree/main")
    assert len({calc.estimate({"model": way}).peak_allocated_bytes for way in ways}) == 1
    assert [path for _, path, _ in mock_hub.requests] == ["/lab/small/resolve/main/config.json"]


@pytest.mark.hub
def test_a_real_hub_model():
    need_hub()
    assert calc.estimate({"model": "distilbert/distilgpt2"}).parameters == 81_912_576


@pytest.mark.parametrize(
    ("typed", "parameters"),
    [
        ({"parameters": "175e9", "layers": 96, "heads": 96, "head_size": 128}, 175e9),
        ("13B", 13e9),
        ({"block": "gpt2", "layers": 36, "heads": 20, "width": 1280, "max_length": "1k"}, 774_030_080),
        ({"layers": 32, "heads": 32, "kv_heads": 8, "ffn_width": 14_336, "vocabulary": "128,256"}, 8_030_261_248),
    ],
)
def test_typed_dimensions(typed, parameters):
    result = calc.estimate({"model": typed})
    assert result.parameters == pytest.approx(parameters, rel=1e-3) and not result.rough


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (401, "RepoNotFound", "not found on the Hub. Check the spelling"),
        (401, "GatedRepo", "is gated. Give a read token"),
        (404, "EntryNotFound", "has no config.json"),
        (429, "", "limiting requests"),
        (503, "", "error 503"),
        (200, "", "not valid JSON"),
    ],
)
def test_each_failure_has_its_own_message(mock_hub, status, code, words):
    mock_hub.route("lab/failing", "config.json", lambda _: (status, {"X-Error-Code": code}, b"<html>"))
    with pytest.raises(calc.InputError, match=words):
        load_model("lab/failing")


def test_a_passing_fault_is_retried(mock_hub):
    replies = iter([(429, {}, b""), (502, {}, b""), (200, {}, json.dumps(LLAMA).encode())])
    mock_hub.route("lab/busy", "config.json", lambda _: next(replies))
    assert load_model("lab/busy").config == LLAMA


def test_a_silent_hub_times_out_and_a_known_model_still_loads(mock_hub, monkeypatch):
    mock_hub.add("lab/known", LLAMA)
    load_model("lab/known")
    hub._recent.clear()
    monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 0.05)
    for repo in ("lab/known", "lab/unknown"):
        mock_hub.route(repo, "config.json", lambda _: time.sleep(0.5))
    assert load_model("lab/known").config == LLAMA
    with pytest.raises(calc.InputError, match="can't be reached"):
        load_model("lab/unknown")


def test_remote_code_is_never_run(tmp_path):
    (tmp_path / "modeling.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"auto_map": {"AutoConfig": "modeling.Config", "AutoModelForCausalLM": "modeling.Model"}}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "homemade", **code}))
    with pytest.raises(calc.InputError, match="needs remote code"):
        load_model(str(tmp_path))
    assert load_model(LLAMA | code).config == LLAMA and not (tmp_path / "ran").exists()


def test_keys_that_name_code_or_a_kernel_are_dropped_at_any_depth():
    naming = {
        "attn_implementation": "org/kernel",
        "_attn_implementation_internal": "x",
        "experts_implementation": "a/b",
    }
    assert screened({**LLAMA, **naming, "text_config": naming}) == LLAMA | {"text_config": {}}


@pytest.mark.parametrize(
    "fields",
    [
        {"num_hidden_layers": 10**6},
        {"hidden_size": 10**9},
        {"num_local_experts": 10**6},
        {"vocab_size": 10**10},
        {"x": [0] * 10**5},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_config_past_the_limits_is_refused_before_any_work(fields, monkeypatch):
    monkeypatch.setattr("calc.models.source.cached_job", None)
    with pytest.raises(calc.InputError, match=r"limit|over 50,000"):
        load_model(LLAMA | fields)


def test_a_stranger_reads_no_local_path(tmp_path, mock_hub, monkeypatch):
    (tmp_path / "models/own").mkdir(parents=True)
    (tmp_path / "models/own/config.json").write_text(json.dumps(LLAMA))
    monkeypatch.chdir(tmp_path)
    assert load_model("models/own").config == LLAMA
    for path in ("models/own", str(tmp_path / "models/own"), "./models/own/config.json"):
        for ask in (
            lambda p: calc.estimate({"model": p}),
            lambda p: calc.estimate({"model": p, "kind": "inference"}),
            calc.size,
        ):
            with acting_as(STRANGER), pytest.raises(calc.InputError, match=r"no local paths|not found on the Hub"):
                ask(path)


def test_no_other_host_is_contacted(mock_hub):
    with MockHub() as other:
        mock_hub.route("lab/moved", "config.json", lambda _: (302, {"Location": f"{other.url}/config.json"}, b""))
        for name in (f"{other.url}/lab/small", "lab/moved"):
            with pytest.raises(calc.InputError, match="host"):
                load_model(name)
        assert other.requests == []


def test_the_servers_token_is_lent_only_on_request(mock_hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_server")
    mock_hub.add("lab/gated", LLAMA, token="hf_server")
    with acting_as(STRANGER), pytest.raises(calc.InputError, match="gated"):
        load_model("lab/gated")
    assert {token for *_, token in mock_hub.requests} == {None}
    with acting_as(Access(owner=False, machine_token=True)):
        assert load_model("lab/gated").private


def test_one_visitors_private_model_reaches_neither_another_nor_the_disk(mock_hub):
    mock_hub.add("lab/secret", LLAMA | {"vocab_size": 7919}, token="hf_mine")
    with holder("hf_mine"):
        for kind in ("training", "inference"):
            assert "hf_mine" not in json.dumps(calc.estimate({"model": "lab/secret", "kind": kind}).to_dict())
    for token in (None, "hf_other"):
        with holder(token), pytest.raises(calc.InputError, match="gated"):
            load_model("lab/secret")
    assert b"hf_mine" not in on_disk() and b"[7919, " not in on_disk()
