model:
  name: meta-llama/Llama-3.2-1B  # or Qwen/Qwen3-8B
  load_in_4bit: true
  gradient_checkpointing: true
  device_map: auto
  max_memory:
    0: 4GB
    cpu: 30GiB
data:
  max_seq_length: 512
training:
  batch_size: 2
generation:
  max_length: 64
