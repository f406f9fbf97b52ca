"""Libraries really play, and agree with our engine or with a real run on the CPU."""

import shlex

import pytest

import calc
from calc.dryrun.answering import dry_run
from calc.dryrun.running import Request
from calc.dryrun.scenario import scenario_of
from calc.errors import InputError
from calc.hardware.gpus import find_gpu
from tests.dryrun import workshop
from tests.support.playing import in_environment, play
from tests.support.real_cpu import played_peak, real_peak

slow = pytest.mark.slow
GPU = "a100-sxm-80gb"
TRAINER = """
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("tiny")
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(100, (32, 16))]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    workshop.fill(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return tmp_path


def found(played):
    return scenario_of(played.trainer, {"gpu": GPU})


def reached_its_end(recording):
    """A play that is ended sooner names the line."""
    return recording["ending"]["reason"] in ("steps", "finished") and not recording["ending"]["file"]


@pytest.mark.parametrize(
    ("environment", "method", "flags"),
    [
        ("main", "lora", ""),
        pytest.param("main", "full", "--gradient_accumulation_steps 2", marks=slow),
        pytest.param("main", "qlora", "", marks=slow),
        pytest.param("main", "lora", "--eval_strategy epoch --do_predict", marks=slow, id="gathered logits"),
        pytest.param("main", "lora", "--run_name sft", marks=slow, id="TRL with no Triton installed"),
        pytest.param("old", "full", "", marks=slow),
        pytest.param("old", "lora", "", marks=slow),
        pytest.param("old", "full", "--fsdp 'full_shard auto_wrap'", marks=slow, id="FSDP1"),
    ],
)
def test_the_trainer_agrees_with_our_engine(environment, method, flags, folder):
    flags = f"--output_dir out --bf16 --per_device_train_batch_size 4 {flags}"
    launcher = "torchrun --nproc_per_node 4" if "--fsdp" in flags else "python"
    words = folder / "against_engine.py", method, *shlex.split(flags)
    played = play(*words, environment=environment, launcher=launcher, gpu=GPU)
    scenario = found(played).scenario
    assert scenario.method == method and not scenario.unmodelled
    assert played.recording["steps"] == 3 and reached_its_end(played.recording)
    estimated = max(phase.allocated_bytes for phase in calc.estimate(scenario).phases.values())
    assert played.recording["peak_allocated_bytes"] == pytest.approx(estimated, rel=0.01)


@slow
@pytest.mark.parametrize(
    ("environment", "use"),
    [
        *(("old", use) for use in ("accelerate", "generate", "reward")),
        *(("new", use) for use in ("sentences", "timm", "diffusers")),
    ],
)
def test_a_library_agrees_with_a_real_run(environment, use, folder, monkeypatch):
    (folder / "wandb.py").unlink()
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # The profiler sees one thread only.
    script = folder / "on_either_device.py"
    recording = play(script, use, environment=environment).recording
    assert reached_its_end(recording)
    assert played_peak(recording) == pytest.approx(real_peak(script, use, environment=environment), rel=0.01)


@slow
def test_a_trainer_whose_play_fails_still_gives_its_scenario():
    script = """
class Failing(transformers.TrainerCallback):
    def on_step_end(self, *_, **__):
        import a_package_for_gpus
transformers.Trainer(model, train_dataset=rows, callbacks=[Failing()]).train()
"""
    played = play(TRAINER + script)
    assert played.recording is None and found(played).scenario.seq_len == 16
    assert any(note.code == "unplayed" and "a_package_for_gpus" in str(note) for note in found(played).notes)


@slow
def test_a_trainer_of_a_plain_module_is_played_with_no_scenario():
    script = """
        import torch, transformers
        class Model(torch.nn.Linear):
            def forward(self, features, labels):
                logits = super().forward(features)
                return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}
        rows = [{"features": torch.zeros(8), "labels": 1}] * 99
        trainer = transformers.Trainer(Model(8, 2), train_dataset=rows)
        trainer.train()
        assert trainer.predict(rows).predictions.shape == (99, 2)
    """
    played = play(script)
    assert played.trainer is None and reached_its_end(played.recording)
    assert any("holds no transformers model" in finding["text"] for finding in played.findings("remark"))


@slow
def test_deepspeed_without_a_trainer_is_told_so():
    script = """
        import accelerate, torch
        model = torch.nn.Linear(8, 8)
        accelerate.Accelerator().prepare(model, torch.optim.AdamW(model.parameters()))
    """
    with pytest.raises(InputError, match="can't play DeepSpeed"):
        play(script, launcher="ACCELERATE_USE_DEEPSPEED=true python")


@slow
def test_nvidia_smi_and_nvml_tell_of_the_virtual_card():
    script = """
        import subprocess, pynvml, torch
        held = torch.empty(2**30, device="cuda")
        free, total = torch.cuda.mem_get_info()
        pynvml.nvmlInit()
        assert pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used == total - free > 2**32
        query = "nvidia-smi --query-gpu=memory.free,name --format=csv,noheader,nounits"
        first, second = subprocess.getoutput(query).splitlines()
        assert (first, second) == tuple(f"{size >> 20}, {torch.cuda.get_device_name()}" for size in (free, total))
        assert subprocess.getoutput("nvidia-smi -L | wc -l") == "2"
    """
    assert play(script, gpus_per_node=2).recording["ending"]["reason"] == "finished"


@slow
def test_a_long_accumulation_has_the_peak_and_the_work_of_one_that_is_played_whole():
    script = """
arguments = transformers.TrainingArguments(per_device_train_batch_size=1, gradient_accumulation_steps=16, max_steps=2)
transformers.Trainer(model, arguments, train_dataset=rows).train()
"""
    short, whole = (play(TRAINER + script, steps=steps).recording for steps in (3, None))
    assert len(short["spans"]) < len(whole["spans"]) / 2
    assert short["peak_allocated_bytes"] == pytest.approx(whole["peak_allocated_bytes"], abs=1024)
    for kind in ("half_flops", "kernels"):
        counted, played = (sum(span["work"].get(kind, 0) for span in run["spans"]) for run in (short, whole))
        assert counted == pytest.approx(played, rel=0.02) and played


@slow
def test_a_trainer_that_runs_out_of_memory_as_it_loads_still_gives_its_scenario(folder):
    script = TRAINER.replace('"tiny"', '"tiny", hidden_size=2**14, intermediate_size=160_000, device_map={"": 0}')
    (folder / "script.py").write_text(script + "transformers.Trainer(model, train_dataset=rows).train()")
    request = Request(in_environment("main", "python", "script.py"), find_gpu("rtx-4090"))
    run = dry_run(request, {"gpu": "rtx-4090"}, lambda printed: None)
    result = run.result().to_dict()
    assert result["failed_at"] == {"file": "script.py", "line": 3} and run.scenario.model["hidden_size"] == 2**14


@slow
def test_a_device_map_is_laid_out_for_the_planned_machine():
    script = """
        import accelerate.utils, psutil
        print(accelerate.utils.get_max_memory()["cpu"], psutil.virtual_memory().available)
    """
    planned, here = map(int, play(script, host_ram_gib=2**14).printed.split()[-2:])
    assert here < planned == 2**44
