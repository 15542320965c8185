import torch
from torch.nn.attention import SDPBackend

from tests.ops.aten.cuda.attention_samples import packed
from tests.sampling import call, samples


@samples("torch_attn._varlen_attn", reaches="torch_attn._varlen_attn_backward")
def varlen(m):
    yield call(*packed(m), False, None, [-1, -1])
    yield call(*packed(m), True, 0.7, [2, 0])
    if "backend" in str(torch.ops.torch_attn._varlen_attn.default._schema):
        yield call(*packed(m), True, None, [-1, -1], backend=int(SDPBackend.CUDNN_ATTENTION))
