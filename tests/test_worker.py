"""The worker's caps, and the cache in front of it."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import calc
from calc import store
from calc.access import Access, Visitor, acting_as
from calc.errors import SupersededError
from calc.worker import process as worker
from calc.worker import turns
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
    monkeypatch.setattr(turns, "MAX_WAITING", 2)
    with ThreadPoolExecutor(4) as pool:
        errors = [job.exception() for job in [pool.submit(toy.run, "slow", number=number) for number in range(4)]]
    assert sum("being traced already" in str(error) for error in errors) == 2


def test_the_worker_gets_no_token(toy, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    assert toy.run("quick")["tokens"] == ["HF_HUB_DISABLE_IMPLICIT_TOKEN"]


def test_known_answers_never_wait_for_the_worker(monkeypatch):
    own = {"model": SMALL["gpt_neox"]}
    calc.estimate(own)
    monkeypatch.setattr(worker.Worker, "run", lambda *_, **__: pytest.fail("the worker was asked"))
    for scenario in (own, {"model": "phi-4"}):
        assert calc.estimate(scenario).parameters


class Crowd:
    """Requests that join the line in a known order, behind one that holds the worker until it is let go."""

    def __init__(self, pool):
        self.turns, self.pool, self.ran, self.let_go = turns.Turns(), pool, [], threading.Event()

    def ask(self, access, job):
        def run():
            self.ran.append(job)
            assert self.let_go.wait(60)
            return job

        def request():
            with acting_as(access):
                return self.turns.take(job, run)

        future = self.pool.submit(request)
        while not future.done() and not (self.ran and any(place.asker is access for place in self.turns._line)):
            time.sleep(0.001)
        return future


@pytest.fixture
def crowd():
    with ThreadPoolExecutor(32) as pool:
        yield (own := Crowd(pool))
        own.let_go.set()


def test_stepping_a_control_traces_only_the_first_and_the_last_step(crowd):
    stepping = Visitor()
    steps = [crowd.ask(Access().for_new_request(stepping), f"step {number}") for number in range(24)]
    other = crowd.ask(Access().for_new_request(Visitor()), "other")
    assert all(isinstance(step.exception(60), SupersededError) for step in steps[1:-1])
    crowd.let_go.set()
    assert (steps[-1].result(), other.result()) == ("step 23", "other")
    assert crowd.ran == ["step 0", "other", "step 23"]


def test_visitors_take_turns(crowd):
    visitors = {"a": Visitor(), "b": Visitor()}
    jobs = [crowd.ask(Access(visitor=visitors[job[0]]), job) for job in ("a1", "a2", "a3", "b1", "b2")]
    crowd.let_go.set()
    wait(jobs)
    assert crowd.ran == ["a1", "b1", "a2", "b2", "a3"]


def test_a_dropped_trace_still_runs_for_another_who_shares_it(crowd):
    fickle = Visitor()
    crowd.ask(Access(), "first")
    dropped, kept = crowd.ask(Access().for_new_request(fickle), "same"), crowd.ask(Access(), "same")
    Access().for_new_request(fickle)
    assert isinstance(dropped.exception(60), SupersededError)
    crowd.let_go.set()
    assert kept.result() == "same"


def test_a_child_that_is_forked_during_a_trace_has_a_worker_of_its_own():
    script = """
import os, signal, threading, time
from calc.worker.process import Worker

toy = Worker(module="tests.support.toy_worker")
toy.run("quick")
replies = []
thread = threading.Thread(target=lambda: replies.append(toy.run("slow")))
thread.start()
time.sleep(0.1)
if not os.fork():
    signal.alarm(20)
    print("child", toy.run("slow")["count"], flush=True)
    toy.stop()
    raise SystemExit
print("exit", os.wait()[1])
thread.join()
print("parent", replies[0]["count"], toy.run("quick")["count"])
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert output.splitlines() == ["child 1", "exit 0", "parent 2 3"]


@pytest.mark.parametrize(
    ("variable", "typed", "job", "words"),
    [
        ("VRAMPLAN_WORKER_SECONDS", "0.2s", "hang", "longer than 0.2 s"),
        ("VRAMPLAN_WORKER_MIB", "0.125 GiB", "grow", "its 128 MiB"),
        ("VRAMPLAN_WORKER_SECONDS", "soon", "quick", "VRAMPLAN_WORKER_SECONDS is 'soon'"),
        ("VRAMPLAN_WORKER_MIB", "-1", "quick", "VRAMPLAN_WORKER_MIB is '-1'"),
    ],
)
def test_a_cap_may_have_a_unit_and_a_bad_one_is_named(variable, typed, job, words, monkeypatch):
    monkeypatch.setenv("VRAMPLAN_WORKER_SECONDS", "")
    monkeypatch.setenv(variable, typed)
    with pytest.raises(calc.InputError, match=words):
        worker.Worker(module="tests.support.toy_worker").run(job)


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
