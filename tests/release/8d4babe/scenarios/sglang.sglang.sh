# vramplan: {"gpu": "a100-sxm-80gb", "nodes": 1, "engine_version": "0.5.23", "batch": 4}
python -m sglang.launch_server --model-path Qwen/Qwen3-8B \
  --dtype bfloat16 \
  --context-length 8192 \
  --mem-fraction-static 0.828 \
  --chunked-prefill-size 8192
