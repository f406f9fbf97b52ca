"""An export keeps what guards a server, and holds no secret. Real bash runs each, with programs that only print."""

import json
import os
import subprocess

import pytest
import yaml
from click.testing import CliRunner

import calc
from calc.cli import vramplan
from calc.configs.exports import export
from calc.configs.reading import open_content, read_documents
from calc.scenario import as_scenario

MODEL, SECRET = "meta-llama/Llama-3.1-8B", "made-up-secret"
VLLM = f"vllm serve {MODEL} --max-model-len 4096"
SGLANG = f"python -m sglang.launch_server --model-path {MODEL} --context-length 4096"
LLAMA = "llama-server -m Llama-3.1-8B-Q4_K_M.gguf -c 4096"
IMAGE = f"vllm/vllm-openai --model {MODEL} --max-model-len 4096 --host 0.0.0.0"
ARGUMENTS = IMAGE.split()[1:]
ENGINES = ("vllm", "sglang", "llama.cpp")
KEYS = dict.fromkeys(("VLLM_API_KEY", "VLLM_API_KEY_2", "SGLANG_API_KEY", "LLAMA_API_KEY"), "new key")


def compose(**service):
    proxy = {"image": "nginx", "ports": ["8000:8000"]}
    return yaml.safe_dump(
        {"services": {"llm": {"image": "vllm/vllm-openai", "command": ARGUMENTS} | service, "a": proxy}}
    )


def pod(**container):
    own = {"name": "llm", "image": "vllm/vllm-openai", "args": ARGUMENTS} | container
    return yaml.safe_dump({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [own]}})


def exported(text, engine=None):
    name = "serve.yaml" if text.startswith(("services", "apiVersion", "model:")) else "serve.sh"
    name = "run.py" if text.startswith("from") else name
    reading = read_documents([open_content(text, name)], {"gpu": "h100"})
    changes = {"engine": engine, "quantization": "none"} if engine else {}
    scenario = as_scenario(reading.scenario | changes)
    return export(scenario.engine, scenario, reading)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """The words and the variables that the server would get. None where the script starts nothing."""
    folder = tmp_path_factory.mktemp("programs")
    for name in ("vllm", "python", "llama-server"):
        (folder / name).write_text('#!/bin/sh\nprintf "%s\\n" "$@"; env\n')
        (folder / name).chmod(0o755)

    def run(script, **variables):
        path = f"{folder}{os.pathsep}{os.defpath}"
        done = subprocess.run(["bash", "-c", script], env=variables | {"PATH": path}, capture_output=True, text=True)
        assert bool(done.stdout) == (done.returncode == 0)
        return done.stdout.splitlines() or None

    return run


def after(words, flag):
    return words[words.index(flag) + 1] if flag in words else None


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "text",
    [
        f"{VLLM} --host 0.0.0.0 --api-key {SECRET}",
        f"{VLLM} --api-key={SECRET}",
        f"{VLLM} --api-key {SECRET} {SECRET}2",
        f"{VLLM} --api-key {SECRET} {SECRET}2=",
        f"{LLAMA} --api-key -{SECRET}",
        f'{VLLM} --api-key "$KEY"',
        f"T={SECRET}\n{VLLM} --api-key $T",
        f"{VLLM} --api-key $(cat /run/key)",
        f"{VLLM} --trust-remote-code --port 9000 $MORE",
        f"{VLLM} --config elsewhere.yaml",
        f"VLLM_API_KEY={SECRET} {VLLM}",
        f"export VLLM_API_KEY={SECRET}\n{VLLM}",
        f"set -a\nsource .env\n{VLLM}",
        f"model: {MODEL}\nmax-model-len: 4096\napi-key: {SECRET}\n",
        f"docker run -p 8000:8000 -e VLLM_API_KEY={SECRET} {IMAGE}",
        f"docker run -p 8000:8000 -e VLLM_API_KEY {IMAGE}",
        f"docker run -p 8000:8000 --env-file prod {IMAGE}",
        compose(environment={"VLLM_API_KEY": SECRET}),
        compose(environment=["VLLM_API_KEY"]),
        compose(env_file="prod"),
        pod(env=[{"name": "VLLM_API_KEY", "value": SECRET}]),
        pod(env=[{"name": "VLLM_API_KEY", "valueFrom": {"secretKeyRef": {"name": "llm", "key": "key"}}}]),
        pod(envFrom=[{"secretRef": {"name": "llm"}}]),
        pod(args=[*ARGUMENTS, "--api-key", "$(KEY)"]),
        f"{SGLANG} --host 0.0.0.0 --api-key {SECRET}",
        f"{LLAMA} --host 0.0.0.0 --api-key {SECRET}",
        f"LLAMA_API_KEY={SECRET} {LLAMA} --host 0.0.0.0",
        f"lmdeploy serve api_server {MODEL} --session-len 4096 --api-keys {SECRET}",
    ],
)
def test_a_key_becomes_a_variable_without_which_nothing_starts(started, text, engine):
    found = exported(text, engine)
    assert SECRET not in json.dumps(found.to_dict()).replace("_", "-")
    assert started(found.text) is None and started(found.text, **dict.fromkeys(KEYS, "")) is None
    words = started(found.text, **KEYS)
    assert after(words, "--api-key") == "new key" or (engine != "sglang" and "_API_KEY=" in found.text)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("text", "host"),
    [
        (f"{VLLM} --host 127.0.0.1", "127.0.0.1"),
        (f"{VLLM} --host 10.1.2.3", "10.1.2.3"),
        (f"{VLLM} --host $H", "from the variable"),
        (f"from vllm import LLM\nLLM(model='{MODEL}', max_model_len=4096)", "127.0.0.1"),
        (SGLANG, "127.0.0.1"),
        (LLAMA, "127.0.0.1"),
        ("OLLAMA_CONTEXT_LENGTH=4096 ollama run llama3.1:8b", "127.0.0.1"),
        (f"docker run -p 127.0.0.1:8000:8000 -p 9090:9090 {IMAGE}", "127.0.0.1"),
        (f"docker run --publish=[::1]:80:8000 {IMAGE}", "::1"),
        (f"docker run -p $BIND:8000:8000 {IMAGE}", "127.0.0.1"),
        (f"docker run {IMAGE}", "127.0.0.1"),
        (f"docker run -p 80:8000 {IMAGE}", "0.0.0.0"),
        (f"docker run --network host {IMAGE}", "0.0.0.0"),
        (compose(), "127.0.0.1"),
        (compose(ports=["127.0.0.1:8001:8000"]), "127.0.0.1"),
        (compose(ports=[{"target": 8000, "host_ip": "127.0.0.1"}]), "127.0.0.1"),
        (compose(ports=["8001:8000"]), "0.0.0.0"),
        (pod(ports=[{"containerPort": 8000, "hostPort": 8000, "hostIP": "127.0.0.1"}]), "127.0.0.1"),
        (pod(), "0.0.0.0"),
    ],
)
def test_it_listens_no_wider_than_the_users_own(started, text, host, engine):
    assert after(started(exported(text, engine).text, SERVER_HOST="from the variable"), "--host") == host


@pytest.mark.parametrize("engine", ENGINES)
def test_without_a_file_it_listens_on_loopback(started, engine):
    scenario = calc.Scenario(kind="inference", model=MODEL, engine=engine)
    assert after(started(export(engine, scenario).text), "--host") == "127.0.0.1"


def test_tls_origins_and_middleware_reach_the_server_as_they_were(started):
    origins = '["https://a.example", "https://b.example"]'
    guards = f"--ssl-keyfile $D/k.pem --ssl-certfile /c.pem --allowed-origins '{origins}'"
    own = f"VLLM_MEDIA_URL_ALLOW_REDIRECTS=0 {VLLM} {guards} --middleware a.Auth --middleware b.Log --ssl-cert-reqs 2"
    words = started(exported(own).text, SERVER_SSL_KEYFILE="/k.pem")
    assert [after(words, f"--ssl-{name}") for name in ("keyfile", "certfile", "cert-reqs")] == ["/k.pem", "/c.pem", "2"]
    assert after(words, "--allowed-origins") == origins and "VLLM_MEDIA_URL_ALLOW_REDIRECTS=0" in words
    assert "--middleware a.Auth --middleware b.Log" in " ".join(words)
    words = started(exported(f"{VLLM} {guards}", "llama.cpp").text, SERVER_SSL_KEY_FILE="/k.pem")
    assert (after(words, "--ssl-key-file"), after(words, "--ssl-cert-file")) == ("/k.pem", "/c.pem")
    assert after(words, "--cors-origins") == "https://a.example,https://b.example"


@pytest.mark.parametrize("guard", ["--middleware a.Auth", "--ssl-cert-reqs 2", """--allowed-origins '["https://a"]'"""])
def test_a_guard_that_the_other_engine_lacks_is_an_error(guard):
    with pytest.raises(calc.InputError, match="no such flag for sglang"):
        exported(f"{VLLM} {guard}", "sglang")


def test_an_export_keeps_its_guards_when_it_is_exported_again():
    first = exported(f"VLLM_API_KEY={SECRET} {VLLM} --ssl-keyfile $K --hf-token hf_madeup1234").text
    assert exported(first).text == first and "hf_madeup" not in first


def test_no_command_prints_the_secret_and_launch_lines_keep_the_key(tmp_path):
    file = tmp_path / "serve.sh"
    file.write_text(f"export VLLM_API_KEY={SECRET}\n{VLLM} --host 0.0.0.0 --api-key {SECRET} --max-num-seqs 3000")
    load = ["--input-tokens", "500", "--output-tokens", "50", "--requests-per-second", "1", "--max-sequences", "64"]
    outputs = []
    for words in (["estimate"], ["estimate", "--json"], ["advise"], ["export", "scenario"], ["advise", *load]):
        done = CliRunner().invoke(vramplan, [*words, str(file), "--gpu", "a100"])
        assert done.exit_code == 0 and SECRET not in done.output
        outputs.append(done.output)
    assert outputs[0].startswith("Won't run") and '--api-key "${VLLM_API_KEY:?}"' in outputs[-1]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("fields", "nodes", "servers"),
    [
        ({"gpus": 15, "nodes": 3}, 1, 3),
        ({"gpus": 12, "tensor_parallel": 4}, 1, 3),
        ({"gpus": 32, "tensor_parallel": 8, "pipeline_parallel": 2}, 2, 2),
        ({"model": "qwen3-30b-a3b", "expert_parallel": 16}, 2, 1),
    ],
)
def test_each_node_starts_only_what_it_has_gpus_for(started, engine, fields, nodes, servers):
    run = calc.estimate({"kind": "inference", "model": MODEL, "gpu": "h100", "engine": engine} | fields).scenario
    found = export(engine, run)
    assert not any("can't express" in note for note in found.notes)
    assert any(f"Start {servers} such" in note for note in found.notes) == (servers > 1)
    assert (started(found.text) is None) == (nodes > 1)
    for rank in range(nodes):
        words = started(found.text, NODE_RANK=str(rank), MASTER_ADDR="first")
        gpus = 1
        for flag in ("tensor-parallel", "pipeline-parallel", "data-parallel", "tp", "pp", "dp"):
            gpus *= int(after(words, f"--{flag}-size") or 1)
        assert (gpus * servers, int(after(words, "--nnodes") or 1)) == (run.gpus, nodes)
        assert gpus // nodes == run.gpus // run.nodes
        assert after(words, "--node-rank") == (str(rank) if nodes > 1 else None)
        assert ("--headless" in words) == (engine == "vllm" and rank > 0)


def test_replicas_that_would_straddle_nodes_are_an_error():
    with pytest.raises(calc.InputError, match="on nodes of 6"):
        export("vllm", calc.Scenario(kind="inference", model=MODEL, gpus=12, nodes=2, tensor_parallel=4))
