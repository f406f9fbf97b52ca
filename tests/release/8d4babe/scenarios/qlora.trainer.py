# Run: python train.py
# vramplan: {"gpu": {"base": "rtx-4090", "memory_gib": 23.5}, "usd_per_gpu_hour": 2.125, "tokens": 2000000000, "measured_step_seconds": 1.125}
import torch
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, Trainer, TrainingArguments

SEQ_LEN = 4096

args = TrainingArguments(
    output_dir='output',
    max_steps=2,
    save_strategy='no',
    report_to='none',
    per_device_train_batch_size=1,
    gradient_accumulation_steps=1,
    bf16=True,
    fp16=False,
    optim='paged_adamw_8bit',
    gradient_checkpointing=True,
    use_cpu=not torch.cuda.is_available(),
    remove_unused_columns=False,
)

quantization = BitsAndBytesConfig(
    load_in_4bit=True,
    bnb_4bit_quant_type='nf4',
    bnb_4bit_use_double_quant=True,
    bnb_4bit_compute_dtype=torch.bfloat16,
)

model = AutoModelForCausalLM.from_pretrained(
    'meta-llama/Llama-3.1-8B',
    dtype=torch.bfloat16,
    attn_implementation='sdpa',
    quantization_config=quantization,
)
model.config.use_cache = False

adapters = LoraConfig(
    task_type='CAUSAL_LM',
    lora_alpha=64,
    r=32,
    target_modules=['q_proj', 'v_proj'],
    lora_dropout=0.05,
    modules_to_save=['lm_head'],
)
model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=True)
model = get_peft_model(model, adapters)

# Random rows at full length, so that a short run shows the peak. Put your own data here, and drop max_steps.
examples = args.max_steps * args.train_batch_size * args.gradient_accumulation_steps * args.world_size
tokens = torch.randint(model.config.get_text_config().vocab_size, (SEQ_LEN,))
row = {"input_ids": tokens, "labels": tokens}

result = Trainer(
    model=model,
    args=args,
    train_dataset=[row] * examples,
).train()
print(f"Trained {result.global_step} steps, loss {result.training_loss:.3f}")
if torch.cuda.is_available():
    print(f"Peak allocated: {torch.cuda.max_memory_allocated() / 2**30:.2f} GiB")
