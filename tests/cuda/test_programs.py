"""Programs that were exported for CUDA, on a machine that has no GPU."""

import pytest
import torch
import torch.nn.functional as F
from click.testing import CliRunner
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import decomps
from decomps.cli import cli
from tests.cuda.archives import exported_for_cuda, save_as_on_a_gpu
from tests.helpers import run_python
from tests.runtimes.running import every_runtime

pytestmark = pytest.mark.slow

aten = torch.ops.aten


class Block(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear = function, nn.Linear(8, 8)
        self.register_buffer("shift", torch.randn(8))

    def forward(self, x):
        return self.function(self, x)


def heads(x):
    return x.unflatten(2, (2, 4)).transpose(1, 2)


def with_constants(self, x):
    place = torch.arange(x.shape[1], device=x.device)[:, None]
    return self.linear(x) + self.shift + place + torch.ones(8).to(x.device)


def attention(kernel):
    def function(self, x):
        q = heads(self.linear(x))
        return kernel(q, heads(x), heads(x)).transpose(1, 2).contiguous().view(x.shape)

    return function


def on_strides(self, x):
    """CUDA's kernel gives a contiguous result, so the graph has no copy before its view."""
    image = self.linear(x).unflatten(2, (2, 4)).permute(0, 3, 1, 2)
    return F.channel_shuffle(image, 2).contiguous().view(-1)


def with_branches(self, x):
    return torch.cond(x.sum() > 0, lambda t: t + torch.ones(8, device=t.device), torch.neg, (x,))


def with_sizes_from_data(self, x):
    return self.linear(x)[x > 0].sum()


PLAIN = attention(F.scaled_dot_product_attention)
CASES = {
    "constants": (with_constants, with_constants),
    "strides": (on_strides, on_strides),
    "branches": (with_branches, with_branches),
    "sizes_from_data": (with_sizes_from_data, with_sizes_from_data),
    "attention": (PLAIN, PLAIN),
    "flash": (attention(lambda *t: aten._scaled_dot_product_flash_attention(*t)[0]), PLAIN),
    "efficient": (
        attention(lambda *t: aten._scaled_dot_product_efficient_attention(*t, None, False)[0]),
        PLAIN,
    ),
}


def saved(function, folder, **options):
    model, x = Block(function), torch.randn(3, 5, 8)
    program = exported_for_cuda(model, (x,), **options)
    return save_as_on_a_gpu(program, folder / "model.pt2"), model, x


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch loads it where there is a GPU")
def test_torch_cannot_load_such_a_file(tmp_path):
    with pytest.raises((RuntimeError, AssertionError)):
        torch.export.load(saved(with_constants, tmp_path)[0])


@pytest.mark.parametrize("name", CASES)
def test_it_loads_runs_lowers_and_checks(name, tmp_path):
    function, plain = CASES[name]
    path, model, x = saved(function, tmp_path)
    program, want = decomps.load(path), plain(model, x)
    assert_close(program.module()(x), want)
    assert_close(decomps.lower(program).module()(x), want)
    report = decomps.check(program, x, backward=False)
    assert report.ok, str(report)


def test_sizes_stay_dynamic(tmp_path):
    path, model, _ = saved(on_strides, tmp_path, dynamic_shapes=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},))
    x = torch.randn(4, 9, 8)
    assert_close(decomps.lower(decomps.load(path)).module()(x), on_strides(model, x))


def test_autocast_casts_what_it_casts_on_cuda(tmp_path):
    """The CPU's autocast would leave softmax and exp in 16 bits."""

    def mixed(self, x):
        with torch.autocast("cuda", torch.float16):
            y = self.linear(x)
            return y, y.softmax(-1), y.exp(), torch.einsum("bij,bkj->bik", y, x)

    path, model, x = saved(mixed, tmp_path)
    y = F.linear(x.half(), model.linear.weight.half(), model.linear.bias.half())
    want = y, y.float().softmax(-1), y.float().exp(), y @ x.half().mT
    assert_close(decomps.load(path).module()(x), want)
    assert_close(decomps.lower(decomps.load(path)).module()(x), want, rtol=2e-3, atol=2e-3)


def test_statistics_keep_the_precision_that_they_have_on_cuda(tmp_path):
    path, _, x = saved(
        lambda _, x: aten.native_layer_norm(x.half(), [8], None, None, 0.1), tmp_path
    )
    output, *statistics = aten.native_layer_norm(x.half().float(), [8], None, None, 0.1)
    assert_close(decomps.load(path).module()(x), (output.half(), *statistics))


def test_a_move_to_the_host_is_still_a_copy(tmp_path):
    path, _, x = saved(lambda _, x: x.cpu().add_(1), tmp_path)
    before = x.clone()
    assert_close(decomps.load(path).module()(x), before + 1)
    assert_close(x, before)


def test_a_program_for_the_cpu_loads_as_it_is(tmp_path):
    program = torch.export.export(Block(on_strides), (torch.randn(3, 5, 8),))
    torch.export.save(program, tmp_path / "model.pt2")
    assert str(decomps.load(tmp_path / "model.pt2").graph) == str(program.graph)


@every_runtime
def test_the_command_line_ships_it(runtime, tmp_path):
    path = saved(CASES["flash"][0], tmp_path)[0]
    output = tmp_path / f"model{decomps.find_target(runtime).suffix}"
    for words in (["lower", path, "-o", output], ["check", path, "--target", runtime]):
        result = CliRunner().invoke(cli, list(map(str, words)))
        assert result.exit_code == 0, result.output


def test_lowering_for_a_runtime_moves_a_program_to_the_cpu():
    model, x = Block(on_strides), torch.randn(3, 5, 8)
    lowered = decomps.lower(exported_for_cuda(model, (x,)), target="onnxruntime")
    assert_close(lowered.module()(x), on_strides(model, x))


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, the program is checked there")
def test_check_moves_a_program_and_tells_of_stand_ins():
    model, x = Block(CASES["flash"][0]), torch.randn(3, 5, 8)
    report = decomps.check(exported_for_cuda(model, (x,)), x)
    assert report.ok, report
    assert not report.leftovers
    assert any("flash_attention.default: a stand-in" in note for note in report.notes)


def test_a_new_process_needs_no_preparation(tmp_path):
    path = saved(CASES["efficient"][0], tmp_path)[0]
    run_python(f"""
        import decomps, torch
        assert decomps.load({str(path)!r}).module()(torch.ones(3, 5, 8)).allclose(torch.ones(()))
    """)
