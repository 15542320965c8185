"""Ship a pretrained language model with LoRA adapters. run.py then fine-tunes it without torch.

python ship.py FOLDER [--model NAME] [--target RUNTIME] [--length TOKENS]
"""

import argparse
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch import Tensor, nn

import decomps


class NextTokenLoss(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.model = peft.get_peft_model(
            base, peft.LoraConfig(r=8, lora_alpha=16, lora_dropout=0.05)
        )

    def forward(self, tokens: Tensor) -> dict[str, Tensor]:
        logits = self.model(input_ids=tokens[:, :-1], use_cache=False).logits
        return {"loss": nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--target", default="onnxruntime")
    parser.add_argument("--length", type=int, default=128, help="The tokens of one step.")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = NextTokenLoss(options.model)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    example = (torch.randint(100, (1, options.length + 1)),)
    methods: dict[str, Any] = {
        "step": decomps.training_step(model.train(), example, optimizer, max_grad_norm=1),
        "evaluate": torch.export.export(model.eval(), example),
    }
    decomps.save(methods, options.folder, options.target)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.backend_tokenizer.save(str(options.folder / "tokenizer.json"))


if __name__ == "__main__":
    main()
