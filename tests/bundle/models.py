"""Small models with state, and running their folders."""

import json
import runpy

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export

import decomps


class Method(nn.Module):
    def __init__(self, model, name):
        super().__init__()
        self.model, self.name = model, name

    def forward(self, *inputs):
        return getattr(self.model, self.name)(*inputs)


class Memory(nn.Module):
    """`write` fills a cache, and `read` attends to it, through a tied table."""

    def __init__(self, words=3000):
        super().__init__()
        self.table = nn.Embedding(words, 32).requires_grad_(False)
        self.register_buffer("cache", torch.full((1, 2, 8, 16), 0.5), persistent=False)
        self.register_buffer("count", torch.tensor(1))

    def write(self, tokens, positions):
        self.cache.index_copy_(2, positions, self.table(tokens).view(1, -1, 2, 16).transpose(1, 2))
        self.count += tokens.shape[0]
        return self.cache.sum((0, 1, 3))

    def read(self, tokens):
        query = self.table(tokens).view(1, 4, 1, 16)
        keys = self.cache[:, :, None].expand(1, 2, 2, 8, 16).reshape(1, 4, 8, 16)
        mixed = F.scaled_dot_product_attention(query, keys, keys).view(2, 32)
        return {"logits": F.linear(mixed, self.table.weight), "count": self.count}

    def methods(self):
        length, pair = {0: Dim("length", max=6)}, torch.tensor([4, 9])
        example, shapes = (pair, torch.tensor([0, 1])), ((length, length),)
        return {
            "write": export(Method(self, "write"), example, dynamic_shapes=shapes),
            "read": export(Method(self, "read"), (pair,)),
        }


def classifier(seed=0):
    """A frozen layer lies between trained ones, so the backward pass reads it too."""
    torch.manual_seed(seed)
    frozen = nn.Linear(256, 256).requires_grad_(False)
    model = nn.Sequential(nn.Linear(4, 256), frozen, nn.BatchNorm1d(256), nn.Linear(256, 3))
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.SGD(trained, lr=0.01, momentum=0.9, weight_decay=0.01)
    step = decomps.training_step(model, labelled(), optimizer, loss=F.cross_entropy)
    predict = export(model.eval(), labelled()[:1])
    return model.train(), optimizer, {"step": step, "predict": predict}


def labelled():
    return torch.randn(6, 4), torch.randint(3, (6,))


def save(methods, folder, runtime="onnxruntime", **options):
    return decomps.save(methods, folder, runtime, **{"progress": False, **options})


def load(folder, **options):
    return runpy.run_path(str(folder / "loader.py"))["load"](folder, **{"threads": 1, **options})


def described(folder, method):
    return json.loads((folder / f"{method}.json").read_bytes())


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def assert_close(array, tensor):
    torch.testing.assert_close(torch.tensor(array), tensor.detach(), rtol=1e-4, atol=1e-4)
