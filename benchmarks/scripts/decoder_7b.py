"""A hand-written loop that trains a decoder of Llama 2 7B's sizes in bf16."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

WORDS, WIDTH, INNER, HEADS, BLOCKS, LENGTH = 32_000, 4096, 11_008, 32, 32, 2048


def rotated(states: Any, angles: Any) -> Any:
    first, second = states.chunk(2, -1)
    return states * angles.cos() + torch.cat((-second, first), -1) * angles.sin()


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(2))
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(WIDTH, INNER, bias=False) for _ in range(2))
        self.down = nn.Linear(INNER, WIDTH, bias=False)

    def forward(self, hidden: Any, angles: Any) -> Any:
        normed = self.norms[0](hidden)
        layers = self.query, self.key, self.value
        query, key, value = (layer(normed).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in layers)
        query, key = rotated(query, angles), rotated(key, angles)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self.out(attended.transpose(1, 2).flatten(2))
        normed = self.norms[1](hidden)
        return hidden + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        self.blocks = nn.ModuleList(Block() for _ in range(BLOCKS))
        rates = 10_000 ** -torch.linspace(0, 1, WIDTH // HEADS // 2)
        self.register_buffer("angles", torch.outer(torch.arange(LENGTH), rates).repeat(1, 2))

    def forward(self, tokens: Any) -> Any:
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = block(hidden, self.angles)
        return self.head(hidden)


model = Decoder().to("cuda", torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for _ in range(1000):
    batch = torch.randint(WORDS, (1, LENGTH + 1)).cuda()
    loss = functional.cross_entropy(model(batch[:, :-1]).float().flatten(0, 1), batch[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item())
