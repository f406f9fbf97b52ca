"""The model types that Liger patches. It leaves any other as it is, and only logs that."""

from calc.models.source import Model

# liger_kernel 0.8.7, transformers/monkey_patch.py: MODEL_TYPE_TO_APPLY_LIGER_FN.
_PATCHED = frozenset(
    {
        *(
            "deepseek_v2",
            "deepseek_v3",
            "deepseek_v4",
            "exaone4",
            "falcon_h1",
            "gemma",
            "gemma2",
            "gemma3",
            "gemma3_text",
        ),
        *("gemma4", "gemma4_text", "glm4", "glm4v", "glm4v_moe", "gpt_oss", "granite", "hunyuan_v1_dense"),
        *("hunyuan_v1_moe", "internvl", "llama", "llama4", "llama4_text", "llava", "ministral", "mistral", "mixtral"),
        *("mllama", "mllama_text_model", "muse_glimmer", "nemotron", "olmo2", "olmo3", "paligemma", "phi3", "pixtral"),
        *("qwen2", "qwen2_5_vl", "qwen2_5_vl_text", "qwen2_vl", "qwen2_vl_text", "qwen3", "qwen3_5", "qwen3_5_moe"),
        *("qwen3_5_moe_text", "qwen3_5_text", "qwen3_moe", "qwen3_next", "qwen3_vl", "qwen3_vl_moe"),
        *("qwen3_vl_moe_text", "qwen3_vl_text", "smollm3", "smolvlm"),
    }
)


def liger_patches(model: Model) -> bool:
    return model.config.get("model_type") in _PATCHED
