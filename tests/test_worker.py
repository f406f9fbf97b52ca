"""The worker's caps, and the cache in front of it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import calc
from calc import store, worker
from tests.support import ROOT
from tests.training.support import SMALL


@pytest.fixture
def toy():
    own = worker.Worker(job_seconds=3, memory_mib=200, module="tests.support.toy_worker")
    yield own
    own.stop()


@pytest.mark.parametrize(("job", "words"), [("hang", "longer than 3 s"), ("crash", "died"), ("grow", "200 MiB")])
def test_a_bad_job_affects_only_its_own_request(toy, job, words):
    with ThreadPoolExecutor() as pool:
        bad, good = pool.submit(toy.run, job), pool.submit(toy.run, "slow")
        with pytest.raises(calc.InputError, match=words):
            bad.result()
        assert good.result()["count"] == 1


def test_equal_requests_share_one_run(toy):
    with ThreadPoolExecutor(8) as pool:
        assert {reply["count"] for reply in pool.map(toy.run, ["slow"] * 8)} == {1}


def test_the_queue_is_bounded(toy, monkeypatch):
    monkeypatch.setattr(worker, "MAX_WAITING", 2)
    with ThreadPoolExecutor(4) as pool:
        errors = [job.exception() for job in [pool.submit(toy.run, "slow", number=number) for number in range(4)]]
    assert sum("being traced already" in str(error) for error in errors) == 2


def test_the_worker_gets_no_token(toy, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert toy.run("quick")["tokens"] == ["HF_HUB_DISABLE_IMPLICIT_TOKEN"]


def test_known_answers_never_wait_for_the_worker():
    own = {"model": SMALL["gpt_neox"]}
    calc.estimate(own)
    with worker.shared_worker()._turn, ThreadPoolExecutor() as pool:
        for scenario in (own, {"model": "phi-4"}):
            assert pool.submit(calc.estimate, scenario).result(timeout=30).parameters


def test_a_damaged_entry_is_traced_again(tmp_path, monkeypatch):
    monkeypatch.setenv("VRAMPLAN_CACHE", str(tmp_path))
    first = worker.cached_job("jobs.inventory", config=SMALL["llama"])
    (entry,) = tmp_path.iterdir()
    for damaged in (b"", entry.read_bytes()[:-9], b"not gzip"):
        entry.write_bytes(damaged)
        assert worker.cached_job("jobs.inventory", config=SMALL["llama"]) == first
        assert worker.stored_reply("jobs.inventory", config=SMALL["llama"]) == first


def test_the_cache_is_bounded_and_may_be_unwritable(tmp_path, monkeypatch):
    monkeypatch.setenv("VRAMPLAN_CACHE", str(tmp_path))
    monkeypatch.setattr(store, "DISK_LIMIT_BYTES", 5000)
    for number in range(20):
        store.write_cached(str(number), os.urandom(1000).hex())
    assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 5000
    (tmp_path / "file").touch()
    monkeypatch.setenv("VRAMPLAN_CACHE", str(tmp_path / "file/below"))
    assert worker.cached_job("jobs.inventory", config=SMALL["llama"])["width"] == 128


def test_a_script_with_no_guard_hub_or_room_for_the_worker_still_has_its_presets(tmp_path):
    script = """
import sys, calc
print(calc.estimate({"model": "gpt2-large"}).verdict, calc.estimate({"model": "qwen3-8b", "kind": "inference"}).verdict)
for model in ("lab/elsewhere", "3B"):
    try:
        calc.estimate({"model": model})
    except calc.InputError as error:
        print(error)
print("torch" in sys.modules)
"""
    settings = {"VRAMPLAN_WORKER_MIB": "60", "HF_HUB_OFFLINE": "1", "VRAMPLAN_CACHE": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=os.environ | settings, text=True)
    presets, offline, no_room, has_torch = output.splitlines()
    assert (presets, has_torch) == ("fits fits", "False")
    assert "can't be reached" in offline and "60 MiB" in no_room and "Presets still work" in no_room
