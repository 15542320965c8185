"""A `.pt2` file as a machine with a GPU writes it, made on one without."""

import io
import zipfile

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from metas.compat.patching import patched
from tests.cuda.fakes import cuda_guard


def exported_for_cuda(model, inputs, then=lambda program: program, **options) -> ExportedProgram:
    """The graph is traced on fake CUDA tensors. The weights and the inputs are the real ones."""
    mode = torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)

    def fake(tensor):
        with mode:
            twin = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda:0"
            )
        return (
            torch.nn.Parameter(twin, tensor.requires_grad)
            if isinstance(tensor, torch.nn.Parameter)
            else twin
        )

    state = dict(model.named_parameters()) | dict(model.named_buffers())
    fakes = {name: fake(tensor) for name, tensor in state.items()}
    with (
        cuda_guard(),
        patched(torch.cuda.amp.common, amp_definitely_not_available=lambda: False),
        torch.nn.utils.stateless._reparametrize_module(model, fakes),
    ):
        program = then(
            torch.export.export(model, tree_map_only(torch.Tensor, fake, inputs), **options)
        )
    program.state_dict.update({name: state[name] for name in program.state_dict})
    program.example_inputs = (inputs, {})
    return program


def save_as_on_a_gpu(program, path):
    """Every stored tensor says that it lies on CUDA."""
    plain = io.BytesIO()
    with patched(torch.serialization, location_tag=lambda _: "cuda:0"):
        torch.export.save(program, plain)
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as archive:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith("_config.json"):
                data = data.replace(b'"cpu", "index": null', b'"cuda", "index": 0')
            archive.writestr(name, data)
    return path
