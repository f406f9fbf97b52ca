model_name_or_path: meta-llama/Llama-3.2-1B
stage: sft
finetuning_type: full
template: llama3
cutoff_len: 4096
per_device_train_batch_size: 4
gradient_accumulation_steps: 2
bf16: true
