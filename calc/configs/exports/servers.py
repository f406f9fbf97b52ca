"""The commands that start vLLM, SGLang and llama-server."""

import shlex
from collections.abc import Iterator
from typing import Any

from calc.configs.comparing import resolve
from calc.configs.exports.keeping import Kept
from calc.configs.exports.text import command, comment
from calc.configs.exports.weights import checkpoint, gguf_source
from calc.configs.findings import AUTO, PLACEHOLDER
from calc.configs.tools import llama_cpp, sglang, vllm
from calc.configs.tools.tool import Keys, written
from calc.estimation import estimate
from calc.scenario import Scenario


def _path_word(path: str) -> str:
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)


def write_vllm(scenario: Scenario, carried: dict[str, Any], kept: Keys) -> str:
    name, revision = checkpoint(scenario)
    flags = ({"revision": revision} if revision else {}) | written(vllm.ROWS, scenario)
    if scenario.batch > 1 and not scenario.input_tokens:
        flags.setdefault("max_num_seqs", scenario.batch)
    flags |= {key: value for key, value in kept.items() if key != "model"}
    return comment(carried) + command(f"vllm serve {_path_word(kept.get('model') or name or PLACEHOLDER)}", flags)


def write_sglang(scenario: Scenario, carried: dict[str, Any], kept: Keys) -> str:
    name, revision = checkpoint(scenario)
    flags = ({"revision": revision} if revision else {}) | written(sglang.ROWS, scenario)
    flags |= {key: value for key, value in kept.items() if key != "model"}
    start = f"python -m sglang.launch_server --model-path {_path_word(kept.get('model') or name or PLACEHOLDER)}"
    return comment(carried) + command(start, flags)


def write_llama_cpp(scenario: Scenario, carried: dict[str, Any], kept: Keys) -> str:
    """How many layers fit depends on the cache, so its context, slots and type are always given beside -ngl."""
    keys, result = written(llama_cpp.LLAMA_CPP.rows, scenario), estimate(scenario)
    layers = getattr(result, "gpu_layers", None)
    short = {row.spellings[0]: f"-{row.spellings[1]}" for row in llama_cpp.LLAMA_CPP.rows.values() if row.spellings}
    flags = {short.get(key, key): value for key, value in keys.items()} | {
        "-ngl": AUTO if layers is None else layers,
        "-fa": "on",
    }
    flags |= {key: value for key, value in kept.items() if key != "model"}
    flag, source = gguf_source(scenario, kept.get("model"))
    return comment(carried) + command(f"llama-server {flag} {_path_word(source)}", flags)


_WRITERS = {"vllm": write_vllm, "sglang": write_sglang, "llama.cpp": write_llama_cpp}


def launch_line(run: Scenario) -> str:
    """The command for one server of a resolved scenario, on one line. It names no checkpoint in another format."""
    gpus = max(run.tensor_parallel, run.expert_parallel) * run.pipeline_parallel
    one = run.model_copy(update={"gpus": gpus, "nodes": 1})
    is_stored = run.quantization == resolve(Scenario(kind="inference", model=run.model, engine=run.engine)).quantization
    converts = run.engine == "llama.cpp" or (run.quantization == "fp8" and not vllm.is_stored_quantised(run))
    model = {} if is_stored or converts else {"model": f"{PLACEHOLDER}-{run.quantization}"}
    return _WRITERS[run.engine](one, {}, model).replace(" \\\n  ", " ").strip()


def refusal(scenario: Scenario) -> str | None:
    from calc.inference.engines import ENGINES  # only here: the training page starts without them
    from calc.inference.resolving import resolve as deployment_of

    reason = ENGINES[scenario.engine].failure(deployment_of(scenario)[0])
    return reason and f"This server would not start: {reason}."


def _servers(name: str, run: Scenario) -> int:
    """How often the command must be run, to fill the GPUs."""
    if name != "vllm":
        return 1
    return run.gpus // (run.tensor_parallel * run.pipeline_parallel * vllm.data_parallel(run))


def carried_by(name: str, run: Scenario) -> dict[str, Any]:
    """The fields that this server's flags would give back wrongly."""
    carried = {}
    if name in ("vllm", "sglang") and (run.max_sequences or run.input_tokens):
        carried["batch"] = run.batch
    if _servers(name, run) > 1:
        carried["gpus"] = run.gpus
    return carried


def notes(name: str, run: Scenario, text: str, kept: Kept) -> Iterator[str]:
    if PLACEHOLDER in text and run.draft_model:
        yield f"Put your own checkpoints in place of {PLACEHOLDER}."
    elif PLACEHOLDER in text and name == "llama.cpp":
        yield f"We know no GGUF file of this model. Put yours in place of {PLACEHOLDER}."
    elif PLACEHOLDER in text:
        yield f"This model has no checkpoint on the Hub. Put yours in place of {PLACEHOLDER}."
    if (servers := _servers(name, run)) > 1:
        yield f"Start {servers} such servers. One with more data-parallel ranks would spread the experts over them all."
    if name == "vllm":
        yield f"The flags are for vLLM {run.engine_version}."


def requirements(run: Scenario) -> list[str]:
    converts = run.quantization in ("none", "fp8", "nf4", "nf4-double")
    if run.engine not in ("vllm", "sglang") or converts or vllm.is_stored_quantised(run):
        return []
    return [f"Name a checkpoint that is stored as {run.quantization}: the server won't convert."]
