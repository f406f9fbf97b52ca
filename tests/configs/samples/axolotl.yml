base_model: meta-llama/Llama-3.2-1B
datasets:
  - path: tickets.jsonl
    type: chat_template
sequence_len: 4096
micro_batch_size: 4  # was 8 on the large card
gradient_accumulation_steps: 2
learning_rate: 2e-5
bf16: auto
gradient_checkpointing: false
wandb_project:
