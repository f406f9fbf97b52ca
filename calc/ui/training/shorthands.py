"""The dashboard's two controls that each set several fields."""

from typing import Any

from calc.hardware.gpus import Gpu
from calc.job.optimizers import OPTIMIZERS
from calc.job.shardings import SHARDINGS
from calc.scenario import Scenario

PRECISION_LEVELS = {
    "O0": "fp32 weights",
    "O1": "fp32 weights with autocast",
    "O2": "16-bit weights with an fp32 master copy",
    "O3": "16-bit throughout",
}
# Apex has no name for the way that adapters are usually trained.
ALL_LEVELS = PRECISION_LEVELS | {"Mixed": "16-bit weights with autocast"}
OPTIMIZER_PRECISIONS = {
    "32-bit": {"optimizer": "adamw_torch_fused", "optimizer_state_dtype": "fp32"},
    "16-bit": {"optimizer": "adamw_torch_fused", "optimizer_state_dtype": "bf16"},
    "8-bit": {"optimizer": "adamw_bnb_8bit", "optimizer_state_dtype": "auto"},
    "factorized": {"optimizer": "adafactor", "optimizer_state_dtype": "auto"},
}


def precision_fields(level: str, gpu: Gpu) -> dict[str, Any]:
    return {
        "weight_dtype": "fp32" if level in ("O0", "O1") else gpu.half_dtype,
        "autocast": gpu.half_dtype if level in ("O1", "Mixed") else "none",
        "master_weights": level == "O2",
    }


def precision_level(run: Scenario) -> str | None:
    """None for a mix that no level sets."""
    is_fp32, has_autocast = run.weight_dtype == "fp32", run.autocast != "none"
    if run.master_weights:
        return None if is_fp32 or has_autocast else "O2"
    if is_fp32:
        return "O1" if has_autocast else "O0"
    return "Mixed" if has_autocast else "O3"


def optimizer_precision(run: Scenario) -> str | None:
    """None for an optimizer that the control does not offer."""
    optimizer = OPTIMIZERS[run.optimizer]
    if not optimizer.is_torch_adamw:
        offered = (
            name for name, fields in OPTIMIZER_PRECISIONS.items() if OPTIMIZERS[fields["optimizer"]] == optimizer
        )
        return next(offered, None)
    if run.optimizer_state_dtype != "auto":
        return "32-bit" if run.optimizer_state_dtype == "fp32" else "16-bit"
    trained_dtype = run.weight_dtype if run.method == "full" else run.adapter_dtype
    # DeepSpeed always updates an fp32 copy of the weights, and FSDP does under mixed precision.
    library = SHARDINGS[run.sharding].library
    is_raised = library == "deepspeed" or (library == "fsdp" and run.autocast != "none")
    return "32-bit" if trained_dtype == "fp32" or run.master_weights or is_raised else "16-bit"
