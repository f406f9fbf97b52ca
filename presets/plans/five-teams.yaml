# Five teams share two owned pools and may rent from two clouds. The figures are an illustration.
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
  - {name: lab-h100, gpu: h100-sxm, nodes: 2, gpus_per_node: 8, host_ram_gib: 1024,
     purchase_usd: 280000, lifetime_years: 4, running_usd_per_gpu_hour: 0.35}
  - {name: rack-a100, gpu: a100-sxm-80gb, nodes: 2, gpus_per_node: 4, host_ram_gib: 512,
     purchase_usd: 90000, lifetime_years: 4, running_usd_per_gpu_hour: 0.2}
  - {name: cloud-l40s, gpu: l40s, nodes: 2, gpus_per_node: 4, host_ram_gib: 384, usd_per_gpu_hour: 1.09, cloud: true}
  - {name: cloud-h200, gpu: h200-sxm, nodes: 1, gpus_per_node: 8, host_ram_gib: 2048, usd_per_gpu_hour: 5.29, cloud: true}
workloads:
  - name: support-sft
    team: support
    scenario: {model: llama-3.1-8b, method: lora, seq_len: 4096, tokens: 2e9}
    deadline: 2027-01-08
    priority: 2
  - name: support-chat
    team: support
    scenario:
      {kind: inference, model: llama-3.1-8b, context: 8192, requests_per_second: 5, input_tokens: 2000,
       output_tokens: 300, max_first_token_seconds: 1}
    min_tokens_per_second: 20
    priority: 2
    after: [support-sft]
  - name: query-rewriter
    team: search
    scenario: {model: qwen2.5-1.5b, micro_batch: 8, seq_len: 1024, tokens: 2e10}
    runs: 2
    deadline: 2027-01-15
    priority: 1
  - name: search-answers
    team: search
    scenario:
      {kind: inference, model: qwen3-4b, context: 4096, requests_per_second: 8, input_tokens: 2500,
       output_tokens: 150, max_first_token_seconds: 1}
    priority: 2
  - name: reranker-tune
    team: search
    scenario: {model: qwen3-14b, micro_batch: 2, seq_len: 4096, tokens: 6e10}
    deadline: 2027-01-18
    priority: -1
  - name: domain-pretrain
    team: research
    scenario: {model: qwen2.5-7b, micro_batch: 2, grad_accum: 4, seq_len: 4096, tokens: 6e10}
    deadline: 2027-01-20
    priority: 1
  - name: domain-sft
    team: research
    scenario: {model: qwen2.5-7b, micro_batch: 2, seq_len: 4096, tokens: 4e9}
    runs: 3
    deadline: 2027-01-29
    after: [domain-pretrain]
  - name: large-full-tune
    team: research
    scenario: {model: llama-3.1-70b, seq_len: 4096, tokens: 1.2e10, shard_embeddings: true}
    earliest: 2027-01-11
    deadline: 2027-01-22
  - name: code-tune
    team: code
    scenario: {model: qwen2.5-32b, method: lora, seq_len: 4096, tokens: 1.5e9}
    deadline: 2027-01-17
    priority: 1
  - name: code-assistant
    team: code
    scenario:
      {kind: inference, model: qwen2.5-32b, quantization: fp8, context: 16384, input_tokens: 6000, output_tokens: 400,
       prefix_hit_rate: 0.7}
    concurrent_users: 40
    earliest: 2027-01-18
    priority: 1
    after: [code-tune]
  - name: guard-tune
    team: safety
    scenario: {model: llama-3.2-3b, micro_batch: 4, seq_len: 2048, tokens: 1e9}
    runs: 4
    earliest: 2027-01-06
    deadline: 2027-01-08
    priority: 2
  - name: guard-filter
    team: safety
    scenario:
      {kind: inference, model: llama-3.2-3b, context: 2048, requests_per_second: 25, input_tokens: 500,
       output_tokens: 5, max_first_token_seconds: 0.3}
    priority: 2
    after: [guard-tune]
