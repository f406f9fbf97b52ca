"""torchtune's recipes, which name a model by the function that builds it."""

import re

from calc.configs.dialects import common
from calc.configs.sheet import Sheet, field_value, word
from calc.models.presets import all_presets
from calc.units import parse_switch

_MLP = ("gate_proj", "up_proj", "down_proj")


def read_torchtune(sheet: Sheet) -> None:
    _read_model(sheet)
    common.read_batch(sheet, "batch_size")
    common.read_checkpointing(sheet)
    common.read_optimizer(sheet, "optimizer._component_", fused=sheet.switch("optimizer.fused"))
    sheet.take("seq_len", "tokenizer.max_seq_len")
    sheet.take("precision", "dtype", read=common.mixed_precision)
    sheet.take("loss", "loss._component_", read=_loss)
    sheet.take("offload", "fsdp_cpu_offload", read=lambda on: "all" if parse_switch(on) else "none")
    sheet.take("reshard_after_forward", "fsdp_reshard_after_forward")
    if entry := sheet.first("fsdp_cpu_offload", "fsdp_reshard_after_forward", "custom_sharded_layers"):
        sheet.state(entry, "sharding", "fsdp2")
    if (entry := sheet.first("loss._component_")) and "dpo" in word(entry.value):
        sheet.state(entry, "objective", "dpo")


def _loss(component: object) -> str:
    return "chunked" if re.search("linearcrossentropy|chunked", word(component)) else "standard"


def _squashed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _read_model(sheet: Sheet) -> None:
    component = sheet.first("model._component_")
    if component is None:
        return
    prefix, builder = re.split(r"(?<=lora)_|^(?!q?lora_)", word(component.value).rpartition(".")[2], maxsplit=1)
    quantised = prefix == "qlora" or sheet.switch("model.quantize_base")
    sheet.state(component, "method", "full" if not prefix else "qlora" if quantised else "lora")
    if prefix:
        _read_adapters(sheet)
    folder = sheet.first("checkpointer.checkpoint_dir")
    folder_name = re.split(r"[/\\]", word(folder.value).rstrip("/\\"))[-1] if folder else ""
    by_folder = {
        _squashed(hub.rpartition("/")[2]): hub for preset in all_presets().values() for hub in preset.hub[::-1]
    }
    by_builder = {_squashed(preset.id): preset.hub[0] for preset in all_presets().values() if preset.hub}
    if folder and (model := by_folder.get(_squashed(folder_name))):
        sheet.state(folder, "model", model)
    elif model := by_builder.get(_squashed(re.sub(r"_(base|instruct)$", "", builder))):
        sheet.state(component, "model", model)


def _read_adapters(sheet: Sheet) -> None:
    sheet.take("lora_rank", "model.lora_rank")
    sheet.take("lora_dropout", "model.lora_dropout")
    if entry := sheet.first("model.lora_attn_modules"):
        names = entry.read(lambda value: field_value("lora_modules_to_save", value))
        targets = tuple("o_proj" if word(name) == "output_proj" else word(name) for name in names)
        targets += _MLP if sheet.switch("model.apply_lora_to_mlp") else ()
        targets += ("lm_head",) if sheet.switch("model.apply_lora_to_output") else ()
        sheet.state(entry, "lora_targets", targets or None)
