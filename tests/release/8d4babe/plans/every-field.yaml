version: 1
start: 2027-01-04
end: 2027-03-31
objective: time
allow_tight: true
allow_late: true
time_factor: 1.125
currency:
  code: EUR
  per_usd: 0.925
budget_usd: 22000
team_budgets_usd:
  vision: 1500.5
  搜索: 12.125
fleet:
  - name: lab
    gpu:
      base: a100-sxm-80gb
      memory_gib: 70
    nodes: 1
    gpus_per_node: 2
    host_ram_gib: 1024
    usd_per_gpu_hour: 1.79
  - name: burst
    gpu: l4
    nodes: 2
    gpus_per_node: 1
    usd_per_gpu_hour: 1.125
    cloud: true
  - name: bought
    gpu: l40s
    nodes: 1
    gpus_per_node: 1
    purchase_usd: 12000.5
    lifetime_years: 2.5
    running_usd_per_gpu_hour: 0.125
workloads:
  - name: "café; v2"
    team: vision
    scenario:
      kind: training
      model: gpt2
      quantization: none
      micro_batch: 1
      grad_accum: 1
      seq_len: 1024
      master_weights: false
      optimizer: adamw_torch_fused
      optimizer_state_dtype: auto
      padding: false
      use_cache: false
      keep_outputs: false
      method: lora
      lora_rank: 16
      lora_targets:
        - c_attn
      lora_dropout: 0
      adapter_dtype: fp32
      objective: sft
      task: causal_lm
      images: 0
      saves: none
      framework: transformers
      host_safety_factor: 1.2
      tokens: 1000000000
      goodput: 1
    runs: 2
    deadline: "2027-02-15 17:00"
    priority: 1
  - name: "=1+1"
    team: 搜索
    scenario:
      kind: training
      model: gpt2
      gpus: 2
      quantization: none
      micro_batch: 1
      grad_accum: 1
      seq_len: 1024
      master_weights: false
      optimizer: adamw_torch_fused
      optimizer_state_dtype: auto
      padding: false
      use_cache: false
      keep_outputs: false
      method: full
      objective: sft
      task: causal_lm
      images: 0
      saves: none
      framework: transformers
      sharding: fsdp1
      reshard_after_forward: true
      hybrid_shard: false
      backward_prefetch: true
      reduce_dtype: auto
      sharded_init: true
      host_safety_factor: 1.2
      tokens: 1000000000
      goodput: 1
      measured_step_seconds: 1.125
    earliest: 2027-01-11
    after:
      - "café; v2"
  - name: chat
    scenario:
      kind: inference
      model: llama-3.2-1b
      quantization: none
      engine: vllm
      engine_version: "0.10"
      context: 8192
      kv_dtype: auto
      max_loras: 0
      prefix_hit_rate: 0
    concurrent_users: 4
    min_tokens_per_second: 2.5
    deadline: 2027-01-31
  - name: booking
    gpu: l40s
    gpus: 1
    hours: 12.5
  - name: batched
    scenario:
      kind: training
      model: gpt2
      quantization: none
      micro_batch: 1
      grad_accum: 1
      seq_len: 1024
      master_weights: false
      optimizer: adamw_torch_fused
      optimizer_state_dtype: auto
      padding: false
      use_cache: false
      keep_outputs: false
      method: full
      objective: sft
      task: causal_lm
      images: 0
      saves: none
      framework: transformers
      host_safety_factor: 1.2
      tokens: 1000000000
      goodput: 1
    global_batch: 16
  - name: too wide
    scenario:
      kind: training
      model: gpt2
      gpus: 8
      quantization: none
      micro_batch: 1
      grad_accum: 1
      seq_len: 1024
      master_weights: false
      optimizer: adamw_torch_fused
      optimizer_state_dtype: auto
      padding: false
      use_cache: false
      keep_outputs: false
      method: full
      objective: sft
      task: causal_lm
      images: 0
      saves: none
      framework: transformers
      gradient_as_bucket_view: false
      host_safety_factor: 1.2
      tokens: 1000000000
      goodput: 1
