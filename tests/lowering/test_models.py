"""Real architectures, and whole optimizer steps, with nothing left over."""

import copy

import pytest
import torch
import transformers as hf

import decomps
from tests.helpers import compiled, leftovers

pytestmark = pytest.mark.slow

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}


def tokens():
    ids = torch.randint(1, 30, (3, 7))
    return {
        "input_ids": ids,
        "labels": ids,
        "attention_mask": (torch.arange(7) < torch.tensor([[7], [5], [6]])).long(),
    }


def bert():
    return hf.BertForMaskedLM(hf.BertConfig(vocab_size=30, **SIZES)), tokens()


def llama():
    config = hf.LlamaConfig(vocab_size=30, num_key_value_heads=1, use_cache=False, **SIZES)
    return hf.LlamaForCausalLM(config), tokens()


def vit():
    model = hf.ViTForImageClassification(hf.ViTConfig(image_size=8, patch_size=4, **SIZES))
    return model, {"pixel_values": torch.randn(3, 3, 8, 8), "labels": torch.tensor([0, 1, 1])}


def whisper():
    config = hf.WhisperConfig(
        vocab_size=30,
        num_mel_bins=5,
        d_model=16,
        max_source_positions=6,
        use_cache=False,
        **dict.fromkeys(
            ["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0
        ),
        **{
            f"{side}coder_{key}": n
            for side in ("en", "de")
            for key, n in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 32)]
        },
    )
    ids = tokens()["labels"]
    inputs = {"input_features": torch.randn(3, 5, 12), "decoder_input_ids": ids, "labels": ids}
    # In training mode it draws a Python number to drop layers, which breaks the graph.
    return hf.WhisperForConditionalGeneration(config).eval(), inputs


@pytest.mark.parametrize("build", [bert, llama, vit, whisper])
def test_transformers_train_on_core_aten(build):
    report = decomps.check(*build())
    assert (report.ok, report.culprits, report.leftovers, report.notes) == (True, [], [], []), (
        report
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda p: torch.optim.SGD(
            p, 0.1, momentum=0.9, weight_decay=0.1, nesterov=True, foreach=True
        ),
        lambda p: torch.optim.AdamW(p, 0.1, amsgrad=True, foreach=True),
    ],
    ids=["SGD", "AdamW"],
)
def test_an_optimizer_step_lowers(make):
    eager = torch.nn.Linear(3, 2)
    lowered, x = copy.deepcopy(eager), torch.randn(5, 3)
    optimizers = [make(model.parameters()) for model in (eager, lowered)]
    run, graphs = compiled(optimizers[1].step, fullgraph=False)
    for _ in range(3):
        for model, step in [(eager, optimizers[0].step), (lowered, run)]:
            model.zero_grad()
            model(x).square().sum().backward()
            step()
    torch.testing.assert_close(lowered.state_dict(), eager.state_dict())
    assert graphs
    assert not leftovers(*graphs)
