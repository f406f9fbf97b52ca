"""What may change in a training run."""

from collections.abc import Iterator
from math import isqrt

from calc.hardware.gpus import find_gpu
from calc.job.frameworks import FRAMEWORKS
from calc.job.liger import liger_patches
from calc.job.mesh import split_gpus
from calc.job.rollouts import COLOCATED
from calc.job.settings import applies
from calc.models.source import load_model
from calc.scenario import MAX_BATCH, Scenario, is_set
from calc.search.advice.space import Changes, Choice, Effect, Rules, Space
from calc.search.layouts import LONG_SEQUENCE, global_batch_of, ladders

_MOST_MICROBATCHES = 12
_VLLM_SHARES = (0.8, 0.6, 0.45, 0.3, 0.2, 0.1)
_SHORTEST_COMPLETION = 64
_FOR_OWN_MODELS = ("gpu", "gpus", "micro_batch", "loss")
_ADAMW = ("adamw_torch", "adamw_torch_fused")
_LAYOUTS = (
    ("ddp", "none"),
    ("zero1", "none"),
    ("zero2", "none"),
    ("fsdp2", "none"),
    ("zero3", "none"),
    ("zero2", "optimizer"),
    ("zero3", "optimizer"),
    ("fsdp2", "all"),
    ("zero3", "all"),
)
_FOR_ONE_GPU = (("none", "none"), ("zero2", "none"), ("zero2", "optimizer"), ("zero3", "all"))


def divisors(number: int) -> list[int]:
    small = [factor for factor in range(1, min(isqrt(number), MAX_BATCH) + 1) if number % factor == 0]
    return sorted({*small, *(number // factor for factor in small)})


class TrainingSpace(Space):
    LADDER = "micro_batch"
    COSTLIEST = "checkpointing"

    def __init__(self, given: Scenario, resolved: Scenario, rules: Rules) -> None:
        super().__init__(given, resolved, rules)
        self._global_batch = global_batch_of(resolved)
        if not is_set(given, "grad_accum"):  # its default may follow the microbatch, and the global batch must stay
            self.base = self.base.model_copy(update={"grad_accum": resolved.grad_accum})
        self._has_own_model = FRAMEWORKS[resolved.framework].has_own_model
        self.add_hardware()
        self.add_axis(self.LAYOUT, self._layouts())
        self.add_axis("micro_batch", self._microbatches())
        self.add_axis("checkpointing", self._checkpointing())
        self.add_axis("attention", self._attention())
        self.add_axis("loss", self._losses())
        self.add_axis("eval_batch", self._evaluation_batches())
        self.add_axis("optimizer", self._optimizers())
        self.add_axis("precision", self._precisions())
        self.add_axis("method", self._methods())
        self.add_axis("rollout", self._rollouts())
        self.add_axis("rollout_context", self._rollout_contexts())
        self.add_axis("lengths", self._shorter_completions())
        if self._has_own_model:  # its mesh is what matters, and most other settings are refused
            self.axes = {name: axis if name in _FOR_OWN_MODELS else axis[:1] for name, axis in self.axes.items()}
        self.adapt_to_the_tool()

    def meshes(self, needs_offload: bool) -> Iterator[list[Changes]]:
        now, adapt = self.now, self.rules.adapt or (lambda changes: changes)
        is_wanted = self._has_own_model or split_gpus(now) > 1 or "layout" in self.rules.allowed
        is_wanted |= needs_offload and now.seq_len >= LONG_SEQUENCE
        for rungs in ladders(now, self._global_batch, self.rules.locked) if is_wanted and now.gpus > 1 else ():
            changes = (self.changed(fields) for fields in rungs)
            yield [adapted for own in changes if (adapted := adapt(own))]

    def _losses(self) -> Iterator[Choice]:
        model = load_model(self.now.model)
        # With a teacher, another loss is another trainer.
        if model.inventory.task == "causal" and self.now.task == "causal_lm" and self.now.objective != "distill":
            yield Choice({"loss": "chunked"})
            if (
                liger_patches(model) and self.now.objective == "sft"
            ):  # one switch turns on its loss and its other kernels
                kernels = {"fused_kernels": True}
                yield Choice(kernels) if self.now.loss == "fused" else Choice({"loss": "fused"}, follows=kernels)

    def _rollouts(self) -> Iterator[Choice]:
        """vLLM is far faster than `generate`, and a larger share of the card makes it faster still."""
        if not applies(self.now, "rollout") or self.now.rollout == "vllm_server":
            return
        for rollout in COLOCATED:
            for share in _VLLM_SHARES if "gpu_memory_utilization" not in self.rules.locked else ():
                yield Choice({"rollout": rollout, "gpu_memory_utilization": share})
        yield from (Choice({"rollout": rollout}) for rollout in (*COLOCATED, "transformers"))

    def _rollout_contexts(self) -> Iterator[Choice]:
        if (self.now.rollout_context or 0) > self.now.seq_len:
            yield Choice({"rollout_context": self.now.seq_len})

    def _shorter_completions(self) -> Iterator[Choice]:
        now = self.now
        for length in (now.completion_len // 2, now.completion_len // 4) if applies(now, "completion_len") else ():
            if length >= _SHORTEST_COMPLETION:
                shorter = {"completion_len": length, "seq_len": now.seq_len - now.completion_len + length}
                yield Choice(shorter, Effect.SHORTER)

    def _evaluation_batches(self) -> Iterator[Choice]:
        now = self.now
        for size in sorted({now.micro_batch, 1}, reverse=True):
            if now.eval_batch and size < now.eval_batch:
                yield Choice({"eval_batch": size})

    def _layouts(self) -> Iterator[Choice]:
        now = self.now
        if "sharding" in self.rules.locked or (now.sharding in ("none", "fsdp1") and now.offload != "none"):
            yield from (Choice({"offload": offload}) for offload in ("none", "optimizer", "all"))
        several = now.gpus > 1 or len(self.axes["gpus"]) > 1
        is_fixed = "sharding" in self.rules.locked or split_gpus(now) * now.expert_parallel > 1
        for sharding, offload in () if is_fixed else _LAYOUTS if several else _FOR_ONE_GPU:
            layout, loading = {"sharding": sharding, "offload": offload}, {"sharded_init": True}
            yield Choice(layout, follows=loading)
            if sharding == "fsdp2" and self._global_batch > now.gpus:  # else accumulation holds whole gradients
                yield Choice(layout | {"sync_each_batch": True}, follows=loading)

    def _microbatches(self) -> Iterator[Choice]:
        if "grad_accum" in self.rules.locked:
            return
        each = self._global_batch // (1 if len(self.axes["gpus"]) > 1 else self.now.gpus // split_gpus(self.now))
        sizes = [size for size in divisors(each) if size <= MAX_BATCH]
        if len(sizes) > _MOST_MICROBATCHES:
            sizes = [sizes[index * (len(sizes) - 1) // (_MOST_MICROBATCHES - 1)] for index in range(_MOST_MICROBATCHES)]
        yield from (Choice({"micro_batch": size}) for size in reversed(sizes))

    def _checkpointing(self) -> Iterator[Choice]:
        yield Choice({"checkpointing": False, "offload_checkpoints": False})
        yield Choice({"checkpointing": True, "offload_checkpoints": False})
        yield Choice({"checkpointing": True, "offload_checkpoints": True})

    def _attention(self) -> Iterator[Choice]:
        if self.now.attention == "eager":
            yield Choice({"attention": "sdpa"})
        # Flash differs from SDPA where SDPA needs a mask for a window or for padding, or where the model refuses SDPA.
        windowed = any(window <= self.now.seq_len for window in load_model(self.now.model).inventory.windows)
        capped = load_model(self.now.model).inventory.config.get("attn_logit_softcapping")
        if (windowed or capped or self.now.padding) and self.gpu.traits.ampere_features:
            yield Choice({"attention": "flash"})
        if self._has_math_kernel():
            yield Choice({"attention": "sdpa", "expand_kv": True})

    def _has_math_kernel(self) -> bool:
        config, now = load_model(self.now.model).inventory.config, self.now
        is_grouped = config.get("num_key_value_heads") not in (None, config.get("num_attention_heads"))
        in_fp32 = now.weight_dtype == "fp32" and now.autocast == "none"
        return is_grouped and not now.padding and (in_fp32 or not self.gpu.traits.ampere_features)

    def _optimizers(self) -> Iterator[Choice]:
        now = self.now
        if now.optimizer == "adamw_torch":
            yield Choice({"optimizer": "adamw_torch_fused"})
        own_states = {"optimizer_state_dtype": "auto"}
        if now.optimizer in (*_ADAMW, "paged_adamw_32bit", "lamb", "muon"):
            yield Choice({"optimizer": "adamw_bnb_8bit"}, Effect.NUMERICS, own_states)
        if now.optimizer.endswith("lion_32bit"):
            yield Choice({"optimizer": "lion_8bit"}, Effect.NUMERICS, own_states)
        if now.optimizer != "sgd":
            yield Choice({"optimizer": "adafactor"}, Effect.NUMERICS, own_states)

    def _precisions(self) -> Iterator[Choice]:
        now, half = self.now, self.gpu.half_dtype
        if now.weight_dtype == "fp32" and now.autocast == "none":
            yield Choice({"autocast": half}, Effect.NUMERICS)
        if now.method != "full" and now.autocast == "fp16":
            yield Choice({"adapter_dtype": "fp32"}, Effect.NUMERICS)
        if now.method == "full" and now.autocast == "fp16":
            yield Choice({"weight_dtype": "fp32"}, Effect.NUMERICS)
        if now.kbit_upcast:
            yield Choice({"kbit_upcast": False}, Effect.NUMERICS)
        if now.method != "full" and now.weight_dtype == "fp32":
            yield Choice({"weight_dtype": half}, Effect.NUMERICS, {"kbit_upcast": False})
        elif now.method == "full" and half == "bf16":  # updates underflow in fp16
            autocast = {"autocast": "bf16"} if now.autocast == "fp16" else {}
            yield Choice({"weight_dtype": "bf16", "master_weights": False} | autocast, Effect.NUMERICS)

    def _methods(self) -> Iterator[Choice]:
        now = self.now
        half = self.gpu.half_dtype if now.autocast == "none" else now.autocast
        base = {"weight_dtype": half if now.weight_dtype == "fp32" else now.weight_dtype, "master_weights": False}
        if "lora" in self.rules.allowed and now.method == "full":
            yield Choice({"method": "lora"}, Effect.LORA, base)
        quantised = {"method": "qlora", "quantization": "nf4-double"}
        if "qlora" in self.rules.allowed and now.quantization != "nf4-double":
            yield Choice(quantised, Effect.QLORA, base)
        if ("qlora" in self.rules.allowed or now.method == "qlora") and load_model(now.model).inventory.has_experts:
            yield Choice(quantised | {"quantize_experts": True}, Effect.QLORA, base)

    def settle(self, fields: Changes) -> tuple[Changes, Effect] | None:
        now, locked = self.now, self.rules.locked
        fields = self.settle_hardware(fields)
        gpus = fields.get("gpus", now.gpus)
        layout = (fields.get("sharding", now.sharding), fields.get("offload", now.offload))
        if layout[0] in ("none", "ddp") and ("gpus" in fields or "sharding" in fields):
            fields["sharding"] = "ddp" if gpus > 1 else "none"
        elif gpus == 1 and fields.keys() & {"gpus", "sharding"} and layout not in _FOR_ONE_GPU:
            return None
        value = {name: fields.get(name, getattr(now, name)) for name in ("method", "weight_dtype", "attention")}
        card = find_gpu(fields.get("gpu", now.gpu))
        if "gpu" in fields and not card.traits.ampere_features:
            if value["attention"] == "flash":
                fields["attention"] = "sdpa"
            if value["method"] == "full" and value["weight_dtype"] == "fp16" and not layout[0].startswith("zero"):
                return None

        replicas = max(gpus // split_gpus(now), 1)
        each = -(-self._global_batch // replicas)
        if "grad_accum" in locked:
            micro, accum = (
                now.micro_batch if "micro_batch" in locked else max(1, each // now.grad_accum),
                now.grad_accum,
            )
        else:
            wanted = fields.get("micro_batch", now.micro_batch)
            micro = (
                wanted
                if "micro_batch" in locked or each % wanted == 0
                else max(size for size in divisors(each) if size <= wanted)
            )
            accum = -(-each // micro)
        if max(micro, accum) > MAX_BATCH:
            return None
        same_batch = micro * accum * replicas == self._global_batch
        same_dtypes = "gpu" not in fields or card.half_dtype == self.gpu.half_dtype or card.traits.ampere_features
        same_negatives = now.task != "embedding" or micro == now.micro_batch  # they come from the microbatch
        effect = Effect.NONE if same_batch and same_dtypes and same_negatives else Effect.NUMERICS
        return fields | {"micro_batch": micro, "grad_accum": accum}, effect
