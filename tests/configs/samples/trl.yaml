model_name_or_path: meta-llama/Llama-3.2-1B
dtype: bfloat16
use_peft: true
load_in_4bit: true
lora_r: 8
lora_target_modules: [q_proj, k_proj, v_proj]
max_length: 2048
per_device_train_batch_size: 2
gradient_accumulation_steps: 4
gradient_checkpointing: false
optim: paged_adamw_8bit
