"""Each phase of a run against transformers' Trainer and TRL's SFTTrainer, read from torch's profiler on the CPU."""

import gc
from importlib.util import find_spec

import pytest
import torch
import transformers
from torch.profiler import record_function

from calc.trace.building import build_model
from tests.support import unavailable
from tests.training.support import SMALL, peaks_on_cpu, resolved

MODEL = SMALL["llama"] | {"num_hidden_layers": 4}
RUN = {"model": MODEL, "autocast": "none", "micro_batch": 2, "seq_len": 128, "eval_batch": 8, "saves": "all"}
STEPS = 2
PHASE = "phase: "


class Phases(transformers.TrainerCallback):
    """The Trainer evaluates and then saves after its last step."""

    def on_train_begin(self, *_, **__):
        mark("training")

    def on_step_end(self, args, state, *_, **__):
        if state.global_step == STEPS:
            mark("evaluation")


def mark(phase):
    with record_function(PHASE + phase):
        pass


def peaks_by_phase(profiler, file_bytes):
    """The checkpoint's file is mapped into memory, which on a GPU would be the host's."""
    peaks, phase, held = {}, None, 0
    for event in sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns()):
        if event.name().startswith(PHASE):
            phase = event.name().removeprefix(PHASE)
            peaks[phase] = max(peaks.get(phase, 0), held)
        elif event.name() == "[memory]" and abs(event.nbytes()) != file_bytes:
            held += event.nbytes()
            peaks[phase] = max(peaks[phase], held)
    return peaks


def rows(count, run):
    """With `padding`, every other row is a token short, so that every batch has a pad token."""
    return [{"input_ids": [5] * (run.seq_len - (run.padding and number % 2))} for number in range(count)]


def padded(batch):
    tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in batch], batch_first=True)
    return {"input_ids": tokens, "attention_mask": (tokens != 0).long(), "labels": tokens}


def plain_trainer(model, run, arguments, data):
    return transformers.Trainer(model, transformers.TrainingArguments(**arguments), padded, **data)


def sft_trainer(model, run, arguments, data):
    if not find_spec("trl"):
        unavailable("trl is not installed")
    from datasets import Dataset
    from tokenizers import Tokenizer, models
    from trl import SFTConfig, SFTTrainer

    words = Tokenizer(models.WordLevel({"<pad>": 0, "<end>": 1}, "<pad>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>")
    data |= {name: Dataset.from_list(data[name]) for name in ("train_dataset", "eval_dataset")}
    return SFTTrainer(model, SFTConfig(**arguments, max_length=run.seq_len), processing_class=tokenizer, **data)


def real_peaks(run, make_trainer, folder):
    arguments = {
        "output_dir": folder / "out",
        "use_cpu": True,
        "max_steps": STEPS,
        "per_device_train_batch_size": run.micro_batch,
        "gradient_accumulation_steps": run.grad_accum,
        "gradient_checkpointing": run.checkpointing,
        "bf16": run.autocast == "bf16",
        "optim": run.optimizer,
        "train_sampling_strategy": "sequential",
        "eval_strategy": "steps",
        "eval_steps": STEPS,
        "save_steps": STEPS,
        "report_to": "none",
        "disable_tqdm": True,
    }
    data = {
        "train_dataset": rows(STEPS * run.grad_accum * run.micro_batch, run),
        "eval_dataset": rows(run.eval_rows_kept or 16, run),
        "compute_metrics": (lambda _: {}) if run.eval_rows_kept else None,
        "callbacks": [Phases()],
    }
    build_model(run.model, "bf16", device="cpu").save_pretrained(folder / "model")
    gc.collect()  # the profiler would count the frees of an earlier trainer's tensors
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profiler:
        mark("loading")
        model = transformers.AutoModelForCausalLM.from_pretrained(folder / "model", dtype=torch.float32)
        if run.method == "lora":
            from peft import LoraConfig, get_peft_model

            model = get_peft_model(model, LoraConfig(r=run.lora_rank, target_modules="all-linear"))
        trainer = make_trainer(model, run, arguments, data)
        save = trainer._save_checkpoint
        trainer._save_checkpoint = lambda *given: (mark("saving"), save(*given))
        trainer.train()
        mark("over")
    return peaks_by_phase(profiler, (folder / "model/model.safetensors").stat().st_size)


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    torch.set_num_threads(1)  # each thread of a CPU kernel takes scratch memory
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # the profiler sees one thread
    if find_spec("trl"):
        # Its Triton kernels work in place on a tile of logits. What stands in for them on a CPU makes copies.
        for kernel in ("_forward_tile", "_backward_tile"):
            monkeypatch.setattr(f"trl.kernels.chunked_logprob.{kernel}", lambda *_, **__: None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make_trainer", "fields"),
    [
        (plain_trainer, {}),
        (plain_trainer, {"padding": True, "checkpointing": False, "grad_accum": 2, "eval_rows_kept": 8}),
        (plain_trainer, {"autocast": "bf16", "padding": True, "eval_rows_kept": 44}),
        (plain_trainer, {"method": "lora", "weight_dtype": "fp32", "eval_rows_kept": 16}),
        (sft_trainer, {"loss": "chunked"}),
        (sft_trainer, {"loss": "chunked", "padding": True, "checkpointing": False, "eval_rows_kept": 24}),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_each_phase_is_within_2_percent_of_the_real_trainer(make_trainer, fields, tmp_path):
    run = resolved(**RUN | fields)
    real, ours = real_peaks(run, make_trainer, tmp_path), peaks_on_cpu(run)
    assert list(ours) == ["loading", "training", "evaluation", "saving"]
    assert ours == pytest.approx({phase: real[phase] for phase in ours}, rel=0.02)
