import torch

from tests.sampling import call, declines, refused, samples, table_of

for name in ("bartlett_window", "blackman_window", "hamming_window", "kaiser_window"):
    for overload, rest in {
        "default": (),
        "periodic": (False,),
        "beta": (True, 3.5),
        "periodic_alpha": (True, 0.6),
        "periodic_alpha_beta": (False, 0.6, 0.3),
    }.items():

        @samples(f"aten.{name}.{overload}")
        def windows(m, rest=rest):
            dtype = torch.float64 if m.dtype == torch.float64 else None
            return [call(n, *rest, dtype=dtype, device=m.device) for n in (m.d, 1)]


@samples("aten.blackman_window.periodic")
def only_ends(m):
    yield call(2, False, dtype=torch.float64, device=m.device)


@samples("aten.fft_fftfreq", "aten.fft_rfftfreq")
def frequencies(m):
    yield call(m.d + 1, 0.5, device=m.device)
    yield call(4, 0.5, device=m.device, dtype=torch.float64)


for overload in ("Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor"):

    @samples(f"aten.linspace.{overload}")
    def tensor_ends(m, overload=overload):
        kinds = zip(overload.split("_"), (1.75, 4.5), strict=True)
        ends = (m.tensor(x, torch.float32) if kind == "Tensor" else x for kind, x in kinds)
        yield call(*ends, m.d, dtype=m.dtype, device=m.device)


table_of(
    {
        "new_empty_strided": lambda m: [
            call(m(2), [m.a, m.b], [1, m.a], dtype=dtype) for dtype in (None, torch.int16)
        ],
        "_efficientzerotensor": lambda m: [call([m.a, m.b], dtype=m.dtype, device=m.device)],
        "linspace.default": lambda m: [
            call(1.9, 4.9, n, dtype=m.dtype, device=m.device) for n in (m.d, 1, 3)
        ],
    }
)


declines("torch.bool", "aten.linspace")

table_of(
    {
        "empty.memory_format": lambda m: [call([m.a, m.b], dtype=m.dtype, device=m.device)],
        "empty_strided.default": lambda m: [call([m.a, m.b], [1, m.a], device=m.device)],
        "scalar_tensor.default": lambda m: [call(3, dtype=m.dtype, device=m.device), call(2)],
        "full_like.default": lambda m: [call(m(m.a, m.b), 3), call(m(m.a), 2.5, dtype=torch.int32)],
    }
)


@refused("aten.scalar_tensor.default")
def complex_for_real(m):
    yield "complex", call(1j, dtype=torch.float32)
