model: meta-llama/Llama-3.1-8B-Instruct
max-model-len: 32K
kv-cache-dtype: fp8_e4m3
tensor_parallel_size: 2
gpu-memory-utilization: 0.85
enforce-eager: true
