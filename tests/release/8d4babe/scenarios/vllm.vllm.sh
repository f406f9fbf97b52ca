# vramplan: {"gpu": "h100-sxm", "nodes": 1, "engine_version": "0.10"}
vllm serve meta-llama/Llama-3.1-70B \
  --dtype bfloat16 \
  --quantization fp8 \
  --max-model-len 8192 \
  --kv-cache-dtype fp8 \
  --max-num-batched-tokens 8192 \
  --tensor-parallel-size 4 \
  --data-parallel-size 2 \
  --max-num-seqs 16
