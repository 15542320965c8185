import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import decomps
from decomps.training.rng import keyed_rng
from tests.training.twins import close, sgd


class Drawer(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.draw, self.weight = draw, nn.Parameter(torch.ones(()))

    def forward(self, x):
        drawn = self.draw(x)
        return (drawn * self.weight).mean(), drawn


def draws(draw, steps=2, shape=(256, 256)):
    model, x = Drawer(draw), torch.ones(shape)
    step = decomps.training_step(model, x, sgd(model.parameters()), outputs=lambda o: o[1])
    run, state, results = step.program.module(), step.state, []
    for _ in range(steps):
        _, state, drawn = run(state, x)
        results.append(drawn)
    assert run(step.state, x)[2].equal(results[0])
    return results


def correlation(one, other):
    return float(torch.corrcoef(torch.stack([one.flatten(), other.flatten()]).double())[0, 1])


LAWS = {
    "dropout": (lambda x: functional.dropout(x, 0.2), 1, 0.25),
    "rand": (torch.rand_like, 0.5, 1 / 12),
    "randn": (torch.randn_like, 0, 1),
    "bernoulli": (lambda x: torch.bernoulli(x * 0.3), 0.3, 0.21),
    "randint": (lambda x: torch.randint(6, x.shape).float(), 2.5, 35 / 12),
    "uniform_": (lambda x: torch.empty_like(x).uniform_(2, 5), 3.5, 0.75),
    "exponential_": (lambda x: torch.empty_like(x).exponential_(2), 0.5, 0.25),
}


@pytest.mark.parametrize("name", LAWS)
def test_the_draws_follow_their_law_and_are_independent(name):
    draw, mean, variance = LAWS[name]
    first, second = draws(draw)
    limit = 5 / math.sqrt(first.numel())
    assert abs(first.mean() - mean) < limit * math.sqrt(variance)
    assert abs(first.var() / variance - 1) < 3 * limit
    neighbours = [first.roll(shift, dim) for dim in (0, 1) for shift in (1, 2, 128)]
    for other in (second, first.T, *neighbours):
        assert abs(correlation(first, other)) < limit


def test_two_layers_draw_differently():
    (both,) = draws(lambda x: torch.stack([functional.dropout(x), functional.dropout(x)]), 1)
    assert abs(correlation(*both)) < 5 / 256


def test_the_corners_of_a_rectangle_are_independent():
    """Only rows and columns are hashed, so this is where a pattern would show."""
    (mask,) = draws(lambda x: functional.dropout(x) - 1, 1, (512, 512))
    corners = mask[::2, ::2] * mask[1::2, ::2] * mask[::2, 1::2] * mask[1::2, 1::2]
    assert abs(corners.mean()) < 5 / 256
    overlaps = (mask @ mask.T).fill_diagonal_(0) / math.sqrt(512)
    assert overlaps.abs().max() < 6


def test_the_seed_decides_the_key():
    def first_draw(seed):
        torch.manual_seed(seed)
        return draws(torch.rand_like, 1, (8,))[0]

    assert first_draw(1).equal(first_draw(1))
    assert not first_draw(1).equal(first_draw(2))


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_draws_its_mask_again(is_reentrant):
    class Dropped(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(200))

        def forward(self, x):
            kept = checkpoint(functional.dropout, self.weight * x, use_reentrant=is_reentrant)
            return kept.sum(), kept

    step = decomps.training_step(Dropped(), x := torch.ones(200), outputs=lambda o: o[1])
    _, _, gradients, kept = step.program.module()(step.state, x)
    assert set(kept.tolist()) == {0, 2}
    close(gradients["weight"], kept)


def test_draws_of_float64_have_53_good_bits():
    with keyed_rng(torch.tensor([7, 0], dtype=torch.int32)):
        draws = torch.rand(100, 200, dtype=torch.float64)
    whole = (draws * 2**53).long()
    assert torch.equal(whole.double(), draws * 2**53) and 0 <= whole.min() <= whole.max() < 2**53
    shares = ((whole[..., None] >> torch.arange(53)) & 1).double().mean((0, 1))
    assert (shares - 0.5).abs().max() < 5 * 0.5 / draws.numel() ** 0.5
