"""Train three small models with torch's table and with ours, beside eager. Then ship one."""

import copy
import logging
import warnings
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.export import ExportedProgram

import decomps
import metas
from decomps.core.graphs import op_nodes
from decomps.core.options import is_core
from decomps.runtimes.isolation.server import root_cause

STEPS, BATCH, WIDTH, TOKENS = 5, 8, 16, 50


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.history = nn.EmbeddingBag(TOKENS, WIDTH, mode="mean")
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, items: Tensor, offsets: Tensor, rating: Tensor) -> Tensor:
        return F.huber_loss(self.head(self.history(items, offsets)), rating)

    @staticmethod
    def batch() -> tuple[Tensor, ...]:
        return torch.randint(TOKENS, (30,)), torch.arange(BATCH) * 3, torch.randn(BATCH, 1)


class Speech(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(WIDTH, TOKENS, 3, padding=1)

    def forward(self, audio: Tensor, text: Tensor, frames: Tensor, letters: Tensor) -> Tensor:
        log_probs = self.convolution(audio).permute(2, 0, 1).log_softmax(2)
        return F.ctc_loss(log_probs, text, frames, letters)

    @staticmethod
    def batch() -> tuple[Tensor, ...]:
        lengths = torch.randint(15, 21, (BATCH,)), torch.randint(1, 6, (BATCH,))
        return torch.randn(BATCH, WIDTH, 20), torch.randint(1, TOKENS, (BATCH, 5)), *lengths


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(TOKENS, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 32, dropout=0.0, batch_first=True)
        self.head = nn.Linear(WIDTH, TOKENS)

    def forward(self, tokens: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(self.head(self.layer(self.tokens(tokens))).mT, target)

    @staticmethod
    def batch() -> tuple[Tensor, ...]:
        return torch.randint(TOKENS, (BATCH, 12)), torch.randint(TOKENS, (BATCH, 12))


def train(original: Any, table: Mapping[Any, Any]) -> str:
    """Train with the lowered gradients, comparing each with eager's at the same weights."""
    model, left = copy.deepcopy(original), set[str]()

    def compiler(graph: torch.fx.GraphModule, _inputs: Any) -> Any:
        left.update(op.__name__ for op, _ in op_nodes(graph) if not is_core(op))
        return make_boxed_func(graph.forward)

    torch._dynamo.reset()
    torch.manual_seed(0)
    backend = aot_autograd(fw_compiler=compiler, bw_compiler=compiler, decompositions=table)
    lowered = torch.compile(model, backend=backend, fullgraph=True)
    weights = list(model.parameters())
    optimizer, error = torch.optim.SGD(weights, lr=0.1), 0.0
    for _ in range(STEPS):
        batch = model.batch()
        expected = torch.cat([g.flatten() for g in torch.autograd.grad(model(*batch), weights)])
        optimizer.zero_grad()
        try:
            lowered(*batch).backward()
        except torch._dynamo.exc.TorchDynamoException as failure:
            return f"cannot trace: {str(failure).splitlines()[0]}"
        actual = torch.cat([weight.grad.flatten() for weight in weights])
        error = max(error, float((actual - expected).norm() / expected.norm()))
        optimizer.step()
    return f"gradient error {error:.0e}   ops left: {', '.join(sorted(left)) or 'none'}"


class Aligner(nn.Module):
    """Scores sound against a transcript: a spectrogram, the model above, and CTC."""

    def __init__(self) -> None:
        super().__init__()
        self.speech = Speech()

    def forward(self, sound: Tensor, *transcript: Tensor) -> Tensor:
        size = 2 * WIDTH - 2
        spectrum = torch.stft(sound, size, 16, window=torch.hann_window(size), return_complex=True)
        return self.speech(spectrum.abs().log1p(), *transcript)


def ship(program: ExportedProgram, model: nn.Module, inputs: tuple[Tensor, ...]) -> str:
    run = decomps.find_target("onnxruntime").run
    assert run is not None
    try:
        (score,) = run(program)(*inputs)
    except Exception as failure:
        return f"cannot convert: {root_cause(failure)[:100]}"
    return f"score {score:.4f}, and eager gives {model(*inputs):.4f}"


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    print(f"torch {torch.__version__}, {STEPS} steps; the worst relative error against eager")
    for build in (Recommender, Speech, Transformer):
        torch.manual_seed(0)
        model = build()
        print(f"\n{build.__name__}")
        metas.uninstall()
        print(f"  torch's table   {train(model, core_aten_decompositions())}")
        metas.install()
        print(f"  decomps.table() {train(model, decomps.table())}")

    print("\nAligner, on ONNX Runtime")
    aligner, inputs = Aligner().eval(), (torch.randn(BATCH, 19 * 16), *Speech.batch()[1:])
    program = torch.export.export(aligner, inputs)
    metas.uninstall()
    print(f"  stock export    {ship(program, aligner, inputs)}")
    metas.install()
    print(
        f"  decomps.lower   {ship(decomps.lower(program, target='onnxruntime'), aligner, inputs)}"
    )


if __name__ == "__main__":
    main()
