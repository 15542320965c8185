"""What stops torch's tracers before any table is asked, and the workaround for each."""

import re

_WORKAROUNDS = {
    r"Could not guard on data-dependent expression (Eq|Ne)\(u\d+, u\d+\)": (
        "Two sizes that depend on data are compared. Select with one mask tensor, computed once, "
        "or state that they agree with torch._check"
    ),
    r"Could not extract specialized integer|builtin operator `(range|int)`": (
        "A value from a tensor is used as a Python int. Keep it a tensor, or pass it as a constant"
    ),
    r"Could not guard on data-dependent|Data-dependent (branching|jump)|is_dependent": (
        "Python branches on the values in a tensor. Use torch.where or torch.cond; give "
        "distributions validate_args=False"
    ),
    r"Data dependent operator|DataDependentOutput|returned non-Tensor": (
        "An op returns a Python value, as torch.equal and allclose do. Use (a == b).all()"
    ),
    r"nested_tensor_from_jagged does not support tracing": (
        "Export cannot make a nested tensor. Use torch.compile, or work on the values and offsets "
        "with aten._jagged_to_padded_dense_forward"
    ),
    r"Dynamic shape operator": (
        "A size depends on data. Give one_hot its num_classes; for other ops, compile with "
        "fullgraph=True, or export"
    ),
}


def note_on(error: BaseException) -> str:
    """For an error that a trace raises with no table at all."""
    text = "The fault is in torch's tracer, before any table is asked."
    said = f"{type(error).__name__}: {error}"
    way = next((way for sign, way in _WORKAROUNDS.items() if re.search(sign, said)), None)
    return f"{text} {way}." if way else text
