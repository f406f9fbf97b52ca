"""Hand-written work in several styles, on whichever device there is. Its kernels are alike on both."""

import copy
import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

STYLE = sys.argv[1]
WIDTH, HEADS, WORDS = 256, 4, 2000
device = "cuda" if torch.cuda.is_available() else "cpu"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, hidden):
        query, key, value = self.mix(self.norm(hidden)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = (query @ key.mT).sigmoid() @ value
        hidden = hidden + attended.transpose(1, 2).flatten(2)
        return hidden + self.feed(hidden)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        for block in self.blocks:
            is_checkpointed = STYLE in ("checkpointed", "reentrant")
            hidden = checkpoint(block, hidden, use_reentrant=STYLE == "reentrant") if is_checkpointed else block(hidden)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), tokens.flatten())


def loader(**options):
    return DataLoader(torch.randint(WORDS, (24, 192)), batch_size=8, **options)


def optimizer_for(model):
    return torch.optim.AdamW(model.parameters(), foreach=True)


def by_hand():
    model = Model().to(device)
    average, optimizer = copy.deepcopy(model), optimizer_for(model)
    for tokens in loader(num_workers=2, pin_memory=device == "cuda"):
        for half in tokens.to(device, non_blocking=True).chunk(2):
            model(half).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        average.load_state_dict(model.state_dict())


@torch.inference_mode()
def infer():
    with torch.device(device):
        model = Model().eval()
    print([model(tokens.to(device)).item() for tokens in loader()])


def with_fabric():
    import lightning

    fabric = lightning.Fabric(accelerator=device, devices=1)
    model = Model()
    model, optimizer = fabric.setup(model, optimizer_for(model))
    for tokens in fabric.setup_dataloaders(loader()):
        optimizer.zero_grad()
        fabric.backward(model(tokens))
        optimizer.step()


def with_lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, tokens):
            return self.model(tokens)

        def validation_step(self, tokens):
            self.log("loss", self.model(tokens.repeat(4, 1)))

        def configure_optimizers(self):
            return optimizer_for(self)

    # On the card, only the validation after the played steps can reach the real run's peak.
    rows = torch.randint(WORDS, (48, 192))
    trainer = lightning.Trainer(accelerator=device, devices=1, max_epochs=1, num_sanity_val_steps=0, logger=False)
    trainer.fit(Module(), DataLoader(rows, batch_size=8), DataLoader(rows[:16], batch_size=16))


{"inference": infer, "fabric": with_fabric, "lightning": with_lightning}.get(STYLE, by_hand)()
