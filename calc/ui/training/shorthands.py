"""The dashboard's two controls that each set several fields."""

from typing import Any

from calc.hardware.gpus import Gpu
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
    has_autocast = run.autocast != "none"
    if run.weight_dtype == "fp32":
        return None if run.master_weights else "O1" if has_autocast else "O0"
    if has_autocast:
        return None if run.master_weights else "Mixed"
    return "O2" if run.master_weights else "O3"


def optimizer_precision(run: Scenario) -> str | None:
    """None for an optimizer that the control does not offer."""
    if run.optimizer not in ("adamw_torch_fused", "adamw_torch"):
        return {"adamw_bnb_8bit": "8-bit", "adafactor": "factorized"}.get(run.optimizer)
    if run.optimizer_state_dtype != "auto":
        return "32-bit" if run.optimizer_state_dtype == "fp32" else "16-bit"
    trained_dtype = run.weight_dtype if run.method == "full" else run.adapter_dtype
    is_raised = run.sharding.startswith("zero") or (run.sharding.startswith("fsdp") and run.autocast != "none")
    return "32-bit" if trained_dtype == "fp32" or run.master_weights or is_raised else "16-bit"
