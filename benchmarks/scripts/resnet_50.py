"""Three steps of ResNet-50 (arXiv:1512.03385) at batch 64, on whichever device there is."""

from typing import Any

import torch
from torch import nn


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> Any:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        narrowing = convolution(inputs, width, 1), nn.ReLU(True), convolution(width, width, 3, stride), nn.ReLU(True)
        self.path = nn.Sequential(*narrowing, convolution(width, 4 * width, 1))
        self.shortcut = nn.Identity() if inputs == 4 * width else convolution(inputs, 4 * width, 1, stride)

    def forward(self, features: Any) -> Any:
        return self.path(features).add_(self.shortcut(features)).relu_()


layers, channels = [convolution(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
for stage, blocks in enumerate((3, 4, 6, 3)):
    for block in range(blocks):
        layers.append(Bottleneck(channels, 64 << stage, 2 if stage and not block else 1))
        channels = 256 << stage

device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)).to(device)
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
for _ in range(3):
    images, labels = torch.randn(64, 3, 224, 224, device=device), torch.randint(1000, (64,), device=device)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
