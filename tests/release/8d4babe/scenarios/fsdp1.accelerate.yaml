# vramplan: {"model": "llama-3.1-8b", "gpu": "a100-sxm-80gb", "weight_dtype": "fp32", "quantization": "none", "micro_batch": 1, "seq_len": 2048, "optimizer": "adamw_torch_fused", "checkpointing": true, "loss": "standard", "task": "causal_lm", "mfu": 0.4}
compute_environment: LOCAL_MACHINE
machine_rank: 0
use_cpu: false
num_processes: 16
num_machines: 2
mixed_precision: bf16
distributed_type: FSDP
fsdp_config:
  fsdp_backward_prefetch: BACKWARD_PRE
  fsdp_sync_module_states: true
  fsdp_use_orig_params: true
  fsdp_version: 1
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: HYBRID_SHARD
  fsdp_offload_params: false
  fsdp_cpu_ram_efficient_loading: true
  fsdp_state_dict_type: SHARDED_STATE_DICT
