"""The smallest op set that everything reduces to: the core ops that have no entry."""

from decomps.core.target import Target

_ARITHMETIC = ("add", "mul", "div", "fmod", "bitwise_and", "eq", "lt")
_OTHERS = """
    pow.Tensor_Tensor exp.default log.default sqrt.default sin.default cos.default erf.default
    where.self _to_copy.default sum.dim_IntList amax.default mm.default bmm.default
    view.default permute.default expand.default slice.Tensor cat.default clone.default
    gather.default scatter.src scatter_add.default full.default arange.start_step rand.default
"""
_FOR_DYNAMIC_SHAPES = ("sym_size.int", "_local_scalar_dense.default")

TARGET = Target(
    {f"{name}.Tensor": {"except": ["self number", "other number"]} for name in _ARITHMETIC}
    | dict.fromkeys([*_OTHERS.split(), *_FOR_DYNAMIC_SHAPES]),  # type: ignore[arg-type]
    name="minimal",
)
