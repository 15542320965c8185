"""Ship a pretrained language model with its KV cache. run.py then generates text without torch.

python ship.py FOLDER [--model NAME] [--target RUNTIME] [--length TOKENS] [--int8]
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, export
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import decomps


class NextToken(nn.Module):
    """Gives the logits after the last token. The cache lies in buffers, so it becomes the state."""

    def __init__(self, model: Any, length: int) -> None:
        super().__init__()
        body = model.base_model
        body.generation_config = transformers.GenerationConfig(
            cache_implementation="static", use_cache=True
        )
        self.body = TorchExportableModuleWithStaticCache(body, batch_size=1, max_cache_len=length)
        self.head = model.get_output_embeddings()

    def forward(self, tokens: Tensor, positions: Tensor) -> dict[str, Tensor]:
        hidden = self.body(input_ids=tokens, cache_position=positions)
        return {"logits": self.head(hidden[:, -1])}


class Int8(nn.Module):
    """A parametrization that holds a matrix in 8 bits, with a scale for each row."""

    def forward(self, levels: Tensor, scales: Tensor) -> Tensor:
        return levels.float() * scales

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
        return (weight / scales).round().to(torch.int8), scales


class Int8Embedding(nn.Module):
    """It widens only the rows that it looks up."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.levels, self.scales = map(nn.Buffer, Int8().right_inverse(weight))

    def forward(self, ids: Tensor) -> Tensor:
        levels, scales = (nn.functional.embedding(ids, t) for t in (self.levels, self.scales))
        return levels.float() * scales


def quantise(model: Any) -> None:
    model.set_input_embeddings(Int8Embedding(model.get_input_embeddings().weight))
    for layer in list(model.modules()):
        if getattr(getattr(layer, "weight", None), "ndim", 0) == 2:
            nn.utils.parametrize.register_parametrization(layer, "weight", Int8())


def load_model(name: str, int8: bool) -> Any:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.eval().requires_grad_(False)
    if int8:
        quantise(model)
    return model


def methods_of(model: Any, length: int) -> dict[str, ExportedProgram]:
    """`length` is the most tokens in a text, with its prompt."""
    module, count = NextToken(model, length), Dim("count", max=length - 1)
    prompt = torch.arange(4)[None] + 100, torch.arange(4)
    return {
        "prefill": export(module, prompt, dynamic_shapes=({1: count}, {0: count})),
        "decode": export(module, (torch.tensor([[104]]), torch.tensor([4]))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--target", default="onnxruntime")
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--int8", action="store_true", help="Store the weights in 8 bits.")
    options = parser.parse_args()
    model = load_model(options.model, options.int8)
    decomps.save(methods_of(model, options.length), options.folder, options.target)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.backend_tokenizer.save(str(options.folder / "tokenizer.json"))


if __name__ == "__main__":
    main()
