# Run: torchrun --nproc-per-node 8 --nnodes 2 --rdzv-backend c10d --rdzv-endpoint HOST:PORT -m trl.scripts.sft --config trl.yaml --dataset_name YOUR_DATASET
# vramplan: {"gpu": "a100-sxm-80gb", "gpus": 16, "nodes": 2, "mfu": 0.4}
model_name_or_path: meta-llama/Llama-3.1-8B
output_dir: output
per_device_train_batch_size: 1
gradient_accumulation_steps: 1
bf16: true
fp16: false
optim: adamw_torch_fused
gradient_checkpointing: true
attn_implementation: sdpa
fsdp: true
fsdp_config:
  version: 1
  auto_wrap_policy: TRANSFORMER_BASED_WRAP
  reshard_after_forward: hybrid_shard
  cpu_offload: false
  cpu_ram_efficient_loading: true
  state_dict_type: SHARDED_STATE_DICT
  backward_prefetch: BACKWARD_PRE
dtype: float32
max_length: 2048
use_peft: false
loss_type: nll
