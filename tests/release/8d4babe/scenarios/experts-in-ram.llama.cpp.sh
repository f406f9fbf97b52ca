# vramplan: {"model": "qwen3-30b-a3b", "gpu": "rtx-4090", "nodes": 1, "weight_dtype": "bf16"}
llama-server -m PATH_TO_YOUR_MODEL-Q4_K_M.gguf \
  -c 8192 \
  -np 1 \
  -ctk f16 \
  -ctv f16 \
  -ncmoe 12 \
  -ngl 49 \
  -fa on
