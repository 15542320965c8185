"""Ship the page's model: a classifier of points, trained on two spirals, for the page to fine-tune.

npm install && python ship.py && python -m http.server
"""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import decomps

ROWS = 64


def spirals(count: int) -> tuple[Tensor, Tensor]:
    labels, radius = torch.randint(2, (count,)), 0.1 + 0.85 * torch.rand(count)
    angle = 5 * radius + torch.pi * labels
    return radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1), labels


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Linear(2, 64), nn.Tanh())
        self.head = nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 2))

    def forward(self, points: Tensor) -> dict[str, Tensor]:
        return {"logits": self.head(self.features(4 * points))}


def loss(output: dict[str, Tensor], labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(output["logits"], labels)


def main(folder: Path) -> None:
    torch.manual_seed(0)
    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for points, labels in map(spirals, [ROWS] * 300):
        optimizer.zero_grad()
        loss(model(points), labels).backward()
        optimizer.step()

    model.features.requires_grad_(False)
    optimizer, batch = torch.optim.Adam(model.head.parameters(), lr=0.005), spirals(ROWS)
    rows = {0: torch.export.Dim("rows", max=1 << 16)}
    methods: dict[str, Any] = {
        "step": decomps.training_step(model, batch, optimizer, loss=loss),
        "predict": torch.export.export(model, batch[:1], dynamic_shapes=(rows,)),
    }
    decomps.save(methods, folder, "onnxruntime")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("bundle"))
