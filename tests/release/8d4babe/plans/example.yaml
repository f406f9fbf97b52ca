version: 1
start: 2027-01-04
end: 2027-01-31
objective: cost
budget_usd: 22000
team_budgets_usd:
  support: 2500
  search: 2500
  research: 12000
  code: 3000
  safety: 2000
fleet:
  - name: lab-h100
    gpu: h100-sxm
    nodes: 2
    gpus_per_node: 8
    host_ram_gib: 1024
    purchase_usd: 280000
    lifetime_years: 4
    running_usd_per_gpu_hour: 0.35
  - name: rack-a100
    gpu: a100-sxm-80gb
    nodes: 2
    gpus_per_node: 4
    host_ram_gib: 512
    purchase_usd: 90000
    lifetime_years: 4
    running_usd_per_gpu_hour: 0.2
  - name: cloud-l40s
    gpu: l40s
    nodes: 2
    gpus_per_node: 4
    host_ram_gib: 384
    usd_per_gpu_hour: 1.09
    cloud: true
  - name: cloud-h200
    gpu: h200-sxm
    nodes: 1
    gpus_per_node: 8
    host_ram_gib: 2048
    usd_per_gpu_hour: 5.29
    cloud: true
workloads:
  - name: support-sft
    team: support
    scenario:
      kind: training
      model: llama-3.1-8b
      quantization: none
      micro_batch: 1
      grad_accum: 1
      seq_len: 4096
      master_weights: false
      optimizer: adamw_torch_fused
      optimizer_state_dtype: auto
      padding: false
      use_cache: false
      keep_outputs: false
      method: lora
      lora_rank: 16
      lora_targets: all-linear
      lora_dropout: 0
      adapter_dtype: fp32
      objective: sft
      task: causal_lm
      images: 0
      saves: none
      framework: transformers
      host_safety_factor: 1.2
      tokens: 2000000000
      goodput: 1
    deadline: 2027-01-08
    priority: 2
  - name: support-chat
    team: support
    scenario:
      kind: inference
      model: llama-3.1-8b
      quantization: none
      engine: vllm
      engine_version: "0.35.0"
      context: 8192
      kv_dtype: auto
      max_loras: 0
      input_tokens: 2000
      output_tokens: 300
      requests_per_second: 5
      max_first_token_seconds: 1
      prefix_hit_rate: 0
    min_tokens_per_second: 20
    priority: 2
    after:
      - support-sft
  - name: query-rewriter
    team: search
    scenario:
      kind: training
      model: qwen2.5-1.5b
      quantization: none
      micro_batch: 8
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
      tokens: 20000000000
      goodput: 1
    runs: 2
    deadline: 2027-01-15
    priority: 1
  - name: search-answers
    team: search
    scenario:
      kind: inference
      model: qwen3-4b
      quantization: none
      engine: vllm
      engine_version: "0.35.0"
      context: 4096
      kv_dtype: auto
      max_loras: 0
      input_tokens: 2500
      output_tokens: 150
      requests_per_second: 8
      max_first_token_seconds: 1
      prefix_hit_rate: 0
    priority: 2
  - name: reranker-tune
    team: search
    scenario:
      kind: training
      model: qwen3-14b
      quantization: none
      micro_batch: 2
      grad_accum: 1
      seq_len: 4096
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
      tokens: 60000000000
      goodput: 1
    deadline: 2027-01-18
    priority: -1
  - name: domain-pretrain
    team: research
    scenario:
      kind: training
      model: qwen2.5-7b
      quantization: none
      micro_batch: 2
      grad_accum: 4
      seq_len: 4096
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
      tokens: 60000000000
      goodput: 1
    deadline: 2027-01-20
    priority: 1
  - name: domain-sft
    team: research
    scenario:
      kind: training
      model: qwen2.5-7b
      quantization: none
      micro_batch: 2
      grad_accum: 1
      seq_len: 4096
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
      tokens: 4000000000
      goodput: 1
    runs: 3
    deadline: 2027-01-29
    after:
      - domain-pretrain
  - name: large-full-tune
    team: research
    scenario:
      kind: training
      model: llama-3.1-70b
      quantization: none
      micro_batch: 1
      grad_accum: 1
      seq_len: 4096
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
      shard_embeddings: true
      host_safety_factor: 1.2
      tokens: 12000000000
      goodput: 1
    earliest: 2027-01-11
    deadline: 2027-01-22
  - name: code-tune
    team: code
    scenario:
      kind: training
      model: qwen2.5-32b
      quantization: none
      micro_batch: 1
      grad_accum: 1
      seq_len: 4096
      master_weights: false
      optimizer: adamw_torch_fused
      optimizer_state_dtype: auto
      padding: false
      use_cache: false
      keep_outputs: false
      method: lora
      lora_rank: 16
      lora_targets: all-linear
      lora_dropout: 0
      adapter_dtype: fp32
      objective: sft
      task: causal_lm
      images: 0
      saves: none
      framework: transformers
      host_safety_factor: 1.2
      tokens: 1500000000
      goodput: 1
    deadline: 2027-01-17
    priority: 1
  - name: code-assistant
    team: code
    scenario:
      kind: inference
      model: qwen2.5-32b
      quantization: fp8
      engine: vllm
      engine_version: "0.35.0"
      context: 16384
      kv_dtype: auto
      max_loras: 0
      input_tokens: 6000
      output_tokens: 400
      prefix_hit_rate: 0.7
    concurrent_users: 40
    earliest: 2027-01-18
    priority: 1
    after:
      - code-tune
  - name: guard-tune
    team: safety
    scenario:
      kind: training
      model: llama-3.2-3b
      quantization: none
      micro_batch: 4
      grad_accum: 1
      seq_len: 2048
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
    runs: 4
    earliest: 2027-01-06
    deadline: 2027-01-08
    priority: 2
  - name: guard-filter
    team: safety
    scenario:
      kind: inference
      model: llama-3.2-3b
      quantization: none
      engine: vllm
      engine_version: "0.35.0"
      context: 2048
      kv_dtype: auto
      max_loras: 0
      input_tokens: 500
      output_tokens: 5
      requests_per_second: 25
      max_first_token_seconds: 0.3
      prefix_hit_rate: 0
    priority: 2
    after:
      - guard-tune
