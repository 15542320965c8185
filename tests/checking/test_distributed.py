"""Two processes over gloo, on loopback."""

import copy
import os

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import decomps
from tests.helpers import compiled, leftovers

pytestmark = pytest.mark.skipif(not dist.is_gloo_available(), reason="this torch has no gloo")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(11, 4)
        self.up, self.down = nn.Linear(4, 8), nn.Linear(8, 4)

    def forward(self, ids):
        return F.pdist(self.down(F.silu(self.up(self.bag(ids))))).sum()


def gradients(model, run, ids):
    run(ids).backward()
    return [getattr(p.grad, "full_tensor", p.grad.clone)() for p in model.parameters()]


def on_each_rank(rank, store):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import parallel

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model, ids = Model(), torch.randint(11, (2, 5, 3))

    eager, lowered = (nn.parallel.DistributedDataParallel(copy.deepcopy(model)) for _ in range(2))
    run, graphs = compiled(lowered, fullgraph=False)
    torch.testing.assert_close(
        gradients(lowered, run, ids[rank]), gradients(eager, eager, ids[rank])
    )
    assert graphs
    assert not leftovers(*graphs)

    plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
    sharded = parallel.parallelize_module(copy.deepcopy(model), init_device_mesh("cpu", (2,)), plan)
    report = decomps.check(sharded, ids[0])
    assert (report.ok, report.culprits, report.leftovers, report.notes) == (True, [], [], []), (
        report
    )
    assert torch.ops._c10d_functional.all_reduce.default in report.collectives
    run, _ = compiled(sharded)
    torch.testing.assert_close(gradients(sharded, run, ids[0]), gradients(model, model, ids[0]))
    dist.destroy_process_group()


@pytest.mark.slow
def test_ddp_and_dtensor_gradients_agree_with_eager(tmp_path):
    torch.multiprocessing.spawn(on_each_rank, (tmp_path / "store",), nprocs=2)
