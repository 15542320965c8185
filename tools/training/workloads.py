"""Three pretrained models, each with an optimizer and a task that needs no data set.

The text is the reference manual that comes with Python, and the source of its standard library.
"""

import argparse
import ctypes
import dataclasses
import gc
import inspect
import itertools
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.optim import Optimizer

Batch = dict[str, Tensor]


@dataclasses.dataclass(frozen=True)
class Workload:
    make_model: Callable[[], nn.Module]
    make_optimizer: Callable[..., Optimizer]
    make_batches: Callable[[torch.Generator], Iterator[Batch]]

    def fresh(
        self, dtype: torch.dtype = torch.float32, **form: bool
    ) -> tuple[nn.Module, Optimizer]:
        torch.manual_seed(0)
        model = self.make_model().to(dtype).train()
        return model, self.make_optimizer(
            [p for p in model.parameters() if p.requires_grad], **form
        )

    def import_libraries(self) -> None:
        """Transformers and the optimizers import theirs at the first use."""
        self.fresh()
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)

    def batches(self, count: int) -> list[Batch]:
        return list(itertools.islice(self.make_batches(torch.Generator().manual_seed(0)), count))


def _load(kind: Any, source: str, **options: Any) -> Any:
    return kind.from_pretrained(source, dtype=torch.float32, **options)


def _tokens(source: str, text: str) -> Tensor:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    return torch.tensor(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def _passages(tokens: Tensor, count: int, length: int, source: torch.Generator) -> Tensor:
    starts = torch.randint(len(tokens) - length, (count, 1), generator=source)
    return tokens[starts + torch.arange(length)]


_DISTILBERT = "distilbert/distilbert-base-uncased"
_RESNET = "microsoft/resnet-18"
_SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _prose_or_code(source: torch.Generator) -> Iterator[Batch]:
    """8 passages of up to 64 tokens."""
    texts = "\n".join(topics.values()), inspect.getsource(argparse)
    prose, code = (_tokens(_DISTILBERT, text[:80_000]) for text in texts)
    while True:
        labels = torch.randint(2, (8,), generator=source)
        both = [_passages(each, 8, 64, source) for each in (prose, code)]
        tokens = torch.where(labels[:, None] == 0, both[0], both[1])
        mask = (torch.arange(64) < torch.randint(32, 65, (8, 1), generator=source)).long()
        yield {"input_ids": tokens * mask, "attention_mask": mask, "labels": labels}


def _gratings(source: torch.Generator) -> Iterator[Batch]:
    """8 noisy images of 224 by 224, whose stripes have one of four directions."""
    y, x = torch.meshgrid(torch.arange(224.0), torch.arange(224.0), indexing="ij")
    while True:
        labels = torch.randint(4, (8,), generator=source)
        angle = (labels * math.pi / 4).view(8, 1, 1, 1)
        pitch, phase = torch.rand(2, 8, 3, 1, 1, generator=source)
        waves = ((x * angle.cos() + y * angle.sin()) * (0.1 + pitch / 4) + 6 * phase).sin()
        yield {"pixel_values": waves + torch.randn(waves.shape, generator=source), "labels": labels}


def _one_chapter(source: torch.Generator) -> Iterator[Batch]:
    """4 passages of 64 tokens."""
    tokens = _tokens(_SMOLLM, topics["formatstrings"])
    while True:
        passages = _passages(tokens, 4, 64, source)
        yield {"input_ids": passages, "labels": passages.clone()}


def _smollm_with_lora() -> nn.Module:
    import peft

    model = _load(transformers.AutoModelForCausalLM, _SMOLLM, use_cache=False)
    return peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))


WORKLOADS = {
    "DistilBERT": Workload(
        lambda: _load(transformers.AutoModelForSequenceClassification, _DISTILBERT),
        lambda parameters, **form: torch.optim.AdamW(parameters, lr=2e-5, **form),
        _prose_or_code,
    ),
    "ResNet-18": Workload(
        lambda: _load(
            transformers.AutoModelForImageClassification,
            _RESNET,
            num_labels=4,
            ignore_mismatched_sizes=True,
        ),
        lambda parameters, **form: torch.optim.SGD(parameters, lr=1e-3, momentum=0.9, **form),
        _gratings,
    ),
    "SmolLM2-LoRA": Workload(
        _smollm_with_lora,
        lambda parameters, **form: torch.optim.AdamW(parameters, lr=1e-3, **form),
        _one_chapter,
    ),
}


def eager_step(model: Callable[..., Any], optimizer: Optimizer, batch: Batch) -> float:
    optimizer.zero_grad()
    loss = model(**batch).loss
    loss.backward()
    optimizer.step()
    return loss.item()


def quieten() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
