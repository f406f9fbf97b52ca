"""One library's usual use for each argument, with kernels that the CPU and the card have alike.

Each model is saved in bf16 and loaded in fp32. A real run would otherwise map its file, and not count it.
"""

import gc
import sys

import torch
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4}
PLAIN = {"optim": "sgd", "max_steps": 3, "max_grad_norm": 0, "report_to": [], "save_strategy": "no"}
TEXT = " ".join(f"w{number % 100}" for number in range(255))


def saved(model, folder):
    model.to(torch.bfloat16).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained("tiny").save_pretrained(folder)
    return folder


def llama(kind=transformers.AutoModelForCausalLM, **options):
    config = transformers.LlamaConfig(**SIZES, vocab_size=4096, pad_token_id=0, eos_token_id=None)
    folder = saved(transformers.LlamaForCausalLM(config), "llama")
    gc.collect()
    return kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager", **options).to(DEVICE)


def rows(**columns):
    from datasets import Dataset

    return Dataset.from_dict({name: [value] * 32 for name, value in columns.items()})


def accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(gradient_accumulation_steps=2)
    model = llama().train()
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    loader = torch.utils.data.DataLoader(torch.randint(4096, (24, 256)), batch_size=4)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for ids in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(ids, labels=ids).loss)
            optimizer.step()
            optimizer.zero_grad()
    accelerator.save_state("state")


def generate():
    ids = torch.randint(2, 4096, (16, 200)).to(DEVICE)
    assert llama().generate(ids, max_new_tokens=20, do_sample=True, top_p=0.9).shape == (16, 220)


def reward():
    from trl import RewardConfig, RewardTrainer

    model = llama(transformers.AutoModelForSequenceClassification, num_labels=1)
    config = RewardConfig("out", per_device_train_batch_size=4, bf16=False, gradient_checkpointing=False, **PLAIN)
    tokenizer = transformers.AutoTokenizer.from_pretrained("tiny")
    RewardTrainer(model, config, train_dataset=rows(chosen=TEXT, rejected=TEXT), processing_class=tokenizer).train()


def sentences():
    from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer
    from sentence_transformers import SentenceTransformerTrainingArguments as Arguments
    from sentence_transformers.losses import MultipleNegativesRankingLoss

    # A wide MLP keeps the peak away from softmax's backward pass, which has a further buffer on CUDA.
    sizes = SIZES | {"intermediate_size": 4096, "num_hidden_layers": 1}
    config = transformers.BertConfig(**sizes, vocab_size=4096, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    folder = saved(transformers.BertModel(config), "bert")
    model = SentenceTransformer(folder, model_kwargs={"dtype": torch.float32, "attn_implementation": "eager"})
    assert model.encode([TEXT] * 4).shape == (4, 256)
    arguments = Arguments("out", per_device_train_batch_size=8, **PLAIN)
    loss = MultipleNegativesRankingLoss(model)
    SentenceTransformerTrainer(model, arguments, rows(anchor=TEXT, positive=TEXT), loss=loss).train()
    model.save("tuned")


def timm():
    import timm

    timm.layers.set_fused_attn(False)
    model = timm.create_model("vit_tiny_patch16_224", pretrained=DEVICE == "cuda", num_classes=10).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, foreach=False)
    for _ in range(2):
        model(torch.zeros(4, 3, 224, 224, device=DEVICE)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def diffusers():
    from diffusers import DiTTransformer2DModel

    sizes = {"attention_head_dim": 32, "num_attention_heads": 8, "num_layers": 2, "sample_size": 8}
    DiTTransformer2DModel(**sizes).to(torch.bfloat16).save_pretrained("dit")
    model = DiTTransformer2DModel.from_pretrained("dit", torch_dtype=torch.float32).to(DEVICE)
    # With few tokens, the buffers in which the two devices' attention differs are small.
    latents, classes = torch.zeros(64, 4, 8, 8, device=DEVICE), torch.ones(64, dtype=torch.long, device=DEVICE)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        model(latents, timestep=classes, class_labels=classes).sample.sum().backward()


globals()[sys.argv[1]]()
