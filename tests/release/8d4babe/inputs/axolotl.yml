base_model: gpt2
gradient_accumulation_steps: 4
sequence_len: 512
load_in_4bit: false
sampel_packing: true
torch_compile: true
