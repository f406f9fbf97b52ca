"""Our buffers against those that the real llama-server prints, when it runs our own command on a small file."""

import os
import re
import shlex
import shutil
import subprocess
import threading

import pytest

from calc.configs.exports import export
from calc.units import MIB
from tests.serving.gguf_files import write_gguf
from tests.serving.tiny import serve
from tests.support import unavailable
from tests.support.browser import free_port


def start_up_log(scenario):
    program = os.environ.get("VRAMPLAN_LLAMA_SERVER") or shutil.which("llama-server")
    if not program:
        unavailable("llama-server is not on PATH (VRAMPLAN_LLAMA_SERVER can name it)")
    words = shlex.split(export("llama.cpp", scenario).text.replace("\\\n", ""), comments=True)
    own = ["--port", str(free_port()), "--no-warmup", "--fit", "off", "--threads", "1", "-v"]
    log = ""
    with subprocess.Popen([program, *words[1:], *own], stderr=subprocess.PIPE, text=True, errors="replace") as server:
        watchdog = threading.Timer(60, server.kill)
        watchdog.start()
        for line in server.stderr:
            log += line
            if "listening" in line:
                break
        watchdog.cancel()
        server.kill()
    assert "listening" in log, log[-2000:]
    return log


def mib(log, pattern):
    return sum(map(float, re.findall(pattern, log)))


@pytest.mark.parametrize(
    ("architecture", "file", "fields"),
    [
        ("llama", {"sliding_window": 1024}, {"batch": 2}),
        ("phi3", {"sliding_window": 1024}, {"kv_dtype": "q8_0"}),
        ("gemma2", {"sliding_window": 1024}, {"kv_dtype": "q4_0"}),
        ("gemma3", {"sliding_window": 1024}, {"batch": 3}),
        ("llama", {}, {"batch": 3, "input_tokens": 900, "output_tokens": 100}),
        ("deci", {"kv_heads": [8, 2, 2, 4, 1, 1]}, {}),
        ("qwen3moe", {"experts": 8}, {"cpu_expert_layers": 4}),
    ],
)
def test_buffers_match(tmp_path, architecture, file, fields):
    path = write_gguf(tmp_path / "small.gguf", architecture, **file)
    result = serve(path, engine="llama.cpp", context=4000, **fields)
    log = start_up_log(result.scenario)
    assert result.checkpoint_bytes / MIB == pytest.approx(mib(log, r"model buffer size = +([\d.]+)"), abs=0.02)
    assert result.breakdown["kv_cache"] / MIB == pytest.approx(mib(log, r"KV buffer size = +([\d.]+)"), abs=0.02)
    assert result.spill.experts_in_ram / MIB == mib(log, r"\((\d+) MiB f16\) buffer type overridden to CPU")
    compute = mib(log, r"compute buffer size = +([\d.]+)")
    borrowed = 16 * ("experts" in file)  # a block's gate and up, which a build with no GPU never copies
    assert compute <= result.breakdown["working"] / MIB - borrowed <= 1.5 * compute
