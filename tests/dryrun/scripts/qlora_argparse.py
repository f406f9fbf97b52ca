"""QLoRA as tutorials write it: argparse, the plain Trainer, a tracker, and a push at the end."""

import argparse

import bitsandbytes as bnb
import torch
import wandb
from datasets import load_dataset
from huggingface_hub import create_repo, snapshot_download
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    BitsAndBytesConfig,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

parser = argparse.ArgumentParser()
parser.add_argument("--base", default="someone/tiny")
parser.add_argument("--rank", type=int, default=8)
parser.add_argument("--batch", type=int, default=1)
options = parser.parse_args()

wandb.init(project="tiny", mode="online")
create_repo("someone/tuned", exist_ok=True)
snapshot_download(options.base)
is_ampere = torch.cuda.is_available() and torch.cuda.get_device_capability()[0] >= 8
half = torch.bfloat16 if is_ampere else torch.float16
tokenizer = AutoTokenizer.from_pretrained(options.base)
model = AutoModelForCausalLM.from_pretrained(
    options.base,
    torch_dtype=half,
    device_map="auto",
    attn_implementation="flash_attention_2" if is_ampere else "sdpa",
    quantization_config=BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=half
    ),
)
print(tokenizer.decode(model.generate(**tokenizer("w1 w2", return_tensors="pt").to("cuda"))[0]))
model = prepare_model_for_kbit_training(model)
linear = {name.split(".")[-1] for name, module in model.named_modules() if isinstance(module, bnb.nn.Linear4bit)}
model = get_peft_model(model, LoraConfig(r=options.rank, target_modules=sorted(linear), lora_dropout=0.05))
model.save_pretrained("out/start")
torch.save(model.state_dict(), "start.pt")

rows = load_dataset("json", data_files="rows.jsonl", split="train")
rows = rows.map(lambda row: tokenizer(row["text"], truncation=True, max_length=48), remove_columns=rows.column_names)
arguments = TrainingArguments(
    "out",
    per_device_train_batch_size=options.batch,
    gradient_accumulation_steps=4,
    num_train_epochs=2,
    optim="paged_adamw_8bit",
    bf16=torch.cuda.is_bf16_supported(including_emulation=False),
    fp16=not torch.cuda.is_bf16_supported(including_emulation=False),
    tf32=is_ampere,
    report_to="wandb",
    push_to_hub=True,
    hub_token="hf_secret",
)
collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
trainer = Trainer(model, arguments, data_collator=collator, train_dataset=rows)
trainer.train()
trainer.save_model()
trainer.push_to_hub()
