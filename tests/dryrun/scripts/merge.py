"""Merges an adapter, saves, tidies up, and trains what it saved."""

import shutil
import sys
from pathlib import Path

import torch
from datasets import load_dataset
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

merged = Path(sys.argv[1])
model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained("tiny"), "adapter")
model.save_pretrained("adapter")
model = model.merge_and_unload()
model.save_pretrained(merged)
AutoTokenizer.from_pretrained("tiny").save_pretrained(merged)
shutil.rmtree("adapter")

model.config.num_hidden_layers = 1
model.config.save_pretrained("tiny")
with Path("best.pt").open("wb") as file:
    torch.save(model.state_dict(), file)
torch.save({"model": model.state_dict()}, merged / "state.pt")
save_file(model.state_dict(), merged / "copy.safetensors")
for state in (torch.load("best.pt"), torch.load(merged / "state.pt")["model"], load_file(merged / "copy.safetensors")):
    model.load_state_dict(state)

tokenizer = AutoTokenizer.from_pretrained(merged)
rows = load_dataset("json", data_files="rows.jsonl", split="train", cache_dir=str(merged / "rows"))
rows = rows.map(lambda row: tokenizer(row["text"]), remove_columns=rows.column_names, num_proc=2)
collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
assert len(list(torch.utils.data.DataLoader(torch.arange(8), batch_size=4, num_workers=1))) == 2
arguments = TrainingArguments(str(merged / "out"), dataloader_num_workers=1)
Trainer(AutoModelForCausalLM.from_pretrained(merged), arguments, data_collator=collator, train_dataset=rows).train()
