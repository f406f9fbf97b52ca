"""The Trainer on a model of 360 million parameters, from a config alone. With --run_name sft it is TRL's."""

import sys

import torch
import transformers
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training

method, *flags = sys.argv[1:]
(arguments,) = transformers.HfArgumentParser(transformers.TrainingArguments).parse_args_into_dataclasses(flags)
sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 4}
config = transformers.LlamaConfig(**sizes, num_hidden_layers=5, vocab_size=32_000, architectures=["LlamaForCausalLM"])
config.save_pretrained("model")

loading = {"dtype": torch.float32 if method == "full" else torch.bfloat16}
if method == "qlora":
    loading["quantization_config"] = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
    )
model = transformers.AutoModelForCausalLM.from_pretrained("model", **loading)
if method == "qlora":
    model = prepare_model_for_kbit_training(model)
if method != "full":
    model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"))

rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32_000, (64, 1024))]
gathers = {"compute_metrics": lambda _: {}} if arguments.do_predict else {}
if arguments.run_name == "sft":
    from datasets import Dataset
    from trl import SFTTrainer

    table = Dataset.from_list([{"input_ids": row["input_ids"].tolist()} for row in rows])
    tokenizer = transformers.AutoTokenizer.from_pretrained("tiny")
    SFTTrainer(model, arguments, train_dataset=table, processing_class=tokenizer).train()
else:
    transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:24], **gathers).train()
