"""Where an entry may fail the harness on a rare sample: the failure's text, and the reason."""

import contextlib
import re

_INFINITY = r"(inf, where eager gives nan|nan, where eager gives -?inf)$"
TOLERATED = {
    rf"^aten\.(var_mean|native_layer_norm|grid_sampler_2d_backward)\..*{_INFINITY}": (
        "what an infinity makes of a sum depends on its order; see docs/checking.md"
    ),
    r"^torchvision\.(ps_)?roi_align\..*, (0|-1)(, \w+)?\): .*inf, where eager gives nan$": (
        "the kernel multiplies an infinity by each sample's weight, also by 0, and we by their sum"
    ),
    r"^aten\.mode\..*output 0.*where eager gives nan$": "the kernel's sort has no place for NaN",
    r"_aa\.default\(.*\[1, 7\], True\): a symbolic size became fixed: dimension 3 of tensor 0$": (
        "the kernel passes over an axis that keeps its size"
    ),
    r"nearest2d\.default\(.*1\.25, 2\.3\): a symbolic size became fixed": (
        "the kernel ignores the scale of an axis that keeps or doubles its size"
    ),
    r"fractional_max_pool3d.*fixed: dimension 2 of tensor 1$": "that size can only be 3",
    r"_embedding_bag\w*\.default\(\w+\[\d+, \d+\], int64\[0\].*: a symbolic size became fixed": (
        "the graph for no indices at all serves one number of bags"
    ),
}


@contextlib.contextmanager
def tolerating():
    try:
        yield
    except AssertionError as failure:
        if not any(re.search(pattern, str(failure)) for pattern in TOLERATED):
            raise
