import copy
import io

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import decomps
from tests.training.twins import Regression, assert_trains_as_eager, close, pairs, sgd


class Formula(nn.Module):
    def __init__(self, formula, **parts):
        super().__init__()
        self.formula = formula
        for name, part in parts.items():
            self.register_buffer(name, part) if type(part) is torch.Tensor else setattr(
                self, name, part
            )

    def forward(self, x, y):
        return (self.formula(self, x) - y).square().mean()


class Straight(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 0.5


def tied():
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    return Formula(lambda m, x: m.second(m.first(x).tanh()), first=first, second=second)


def replacing_a_buffer(m, x):
    m.average = m.average * 0.9 + x.mean(0) * 0.1
    return m.a(x - m.average)


def ids(x):
    return (x.abs() * 3).long() % 7


def layers():
    return {"a": nn.Linear(4, 4), "b": nn.Linear(4, 1)}


MODELS = {
    "tied": tied,
    "unused": lambda: Formula(lambda m, x: m.a(x), **layers()),
    "frozen": lambda: Formula(
        lambda m, x: m.b(m.a(x)), a=nn.Linear(4, 4), b=nn.Linear(4, 1).requires_grad_(False)
    ),
    "batch norm": lambda: Formula(lambda m, x: m.b(m.n(m.a(x))), n=nn.BatchNorm1d(4), **layers()),
    "spectral norm": lambda: Formula(
        lambda m, x: m.a(x), a=nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
    ),
    "a replaced buffer": lambda: Formula(replacing_a_buffer, average=torch.ones(4), **layers()),
    "checkpoint": lambda: Formula(
        lambda m, x: checkpoint(lambda h: m.b(h.tanh()), m.a(x), use_reentrant=False), **layers()
    ),
    "reentrant checkpoint": lambda: Formula(
        lambda m, x: checkpoint(lambda h: m.b(h.tanh()), m.a(x), use_reentrant=True), **layers()
    ),
    "own derivative": lambda: Formula(lambda m, x: m.b(Straight.apply(m.a(x) * 3)), **layers()),
    "writes to a view": lambda: Formula(lambda m, x: m.a(x)[:, 1:].mul_(2).relu_(), **layers()),
    "embedding": lambda: Formula(lambda m, x: m.e(ids(x)).sum(1), e=nn.Embedding(7, 3, 0)),
    "mean bag": lambda: Formula(lambda m, x: m.e(ids(x)), e=nn.EmbeddingBag(7, 3)),
    "a mask by the data": lambda: Formula(lambda m, x: m.a(x)[x > 0].sum(), **layers()),
    "complex weights": lambda: Formula(
        lambda m, x: (x * m.w).abs(), w=nn.Parameter(torch.randn(4, dtype=torch.complex64))
    ),
    "LSTM": lambda: Formula(lambda m, x: m.r(x[:3])[0][-1], r=nn.LSTM(4, 3)),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_trains_as_in_eager(name):
    step = assert_trains_as_eager(MODELS[name](), pairs(3))
    assert decomps.check(step, steps=2).ok


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adagrad])
def test_sparse_gradients(kind):
    model = Formula(lambda m, x: m.e(ids(x)), e=nn.EmbeddingBag(7, 3, mode="sum", sparse=True))
    assert_trains_as_eager(model, pairs(3), lambda parameters: kind(parameters, lr=0.1))


def test_the_state_has_the_names_of_the_state_dict():
    model = MODELS["batch norm"]()
    step = decomps.training_step(model, pairs()[0], sgd(model.parameters()))
    close({name: step.state[name] for name in model.state_dict()}, model.state_dict())


def test_a_loss_function_and_extra_outputs():
    model, x, labels = nn.Linear(4, 3), torch.randn(5, 4), torch.tensor([0, 1, 2, 1, 0])
    options = {"loss": nn.CrossEntropyLoss(), "outputs": lambda logits: {"logits": logits}}
    step = decomps.training_step(model, (x, labels), sgd(model.parameters()), **options)
    loss, _, outputs = step.program.module()(step.state, x, labels)
    close((loss, outputs), (functional.cross_entropy(model(x), labels), {"logits": model(x)}))


def test_a_dynamic_batch_survives_saving():
    model, rows = Regression(), torch.export.Dim("rows")
    shapes = {"x": {0: rows}, "y": {0: rows}}
    batches = [pairs(1, size)[0] for size in (6, 2, 9, 1)]
    step = assert_trains_as_eager(model, batches, dynamic_shapes=shapes)
    torch.export.save(step.program, file := io.BytesIO())
    run = torch.export.load(file).module()
    close(run(step.state, *batches[2]), step.program.module()(step.state, *batches[2]))


def test_the_program_changes_none_of_its_arguments():
    model = Formula(lambda m, x: m.n(x.mul_(2)), n=nn.BatchNorm1d(4))
    step = decomps.training_step(model, batch := pairs()[0], torch.optim.Adam(model.parameters()))
    before = copy.deepcopy((step.state, batch))
    step.program.module()(step.state, *batch)
    torch.testing.assert_close((step.state, batch), before, rtol=0, atol=0)
    close(batch, pairs()[0])


@pytest.mark.slow
@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_lora_on_a_transformer_of_any_batch_and_length(is_checkpointed):
    import peft
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=32, hidden_size=16, intermediate_size=24, num_hidden_layers=1,
        num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True, use_cache=False,
    )  # fmt: skip
    base = transformers.LlamaForCausalLM(config)
    if is_checkpointed:
        base.gradient_checkpointing_enable()
    model = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"]))
    twin = copy.deepcopy(model.train())
    tokens = [torch.randint(32, shape) for shape in [(2, 5), (3, 9), (4, 3)]]
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    batch = {"input_ids": tokens[0], "labels": tokens[0]}
    step = decomps.training_step(
        model,
        batch,
        sgd(model.parameters()),
        dict.fromkeys(batch, sizes),
        outputs=lambda o: o.logits,
    )
    run, state, optimizer = step.program.module(), step.state, sgd(twin.parameters())
    for each in tokens:
        loss, state, logits = run(state, input_ids=each, labels=each)
        want = twin(input_ids=each, labels=each)
        close((loss, logits), (want.loss, want.logits))
        want.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    step.load(state)
    close(model.state_dict(), twin.state_dict())
