"""The ATen ops that have a CUDA kernel, no CPU kernel and no entry, each with the reason.

python -m tools.cuda_ops

The kernels are read from the declarations that torch ships, so any build gives the same list.
It exits with 1 if an op has no reason.
"""

import re
import sys
from pathlib import Path

import torchgen  # type: ignore[import-untyped]
import yaml  # type: ignore[import-untyped]

import decomps
from metas import schemas

_ELSEWHERE = re.compile(r"\b(CPU|Composite\w+)\b")
REASONS = {
    r"(_use_)?miopen_.*": "AMD's library: only ROCm builds reach it",
    r"_use_cudnn_ctc_loss": "it chooses a kernel, and returns no tensor; traces take `_ctc_loss`",
    r"_cudnn_rnn_flatten_weight": "it moves weights into one buffer, before any trace",
    r"_cudnn_init_dropout_state": "its result is cuDNN's own state, which our entry does not read",
    r"_cslt_.*|_(to_)?sparse_semi_structured.*": "2:4 sparsity, in a library's own packing",
    r"_convert_weight_to_int4pack|_weight_int4pack_mm|_mixed_dtypes_linear|_quantize_tensor.*": (
        "the values are packed for one GPU's tensor cores; quantise with torchao's plain layout"
    ),
    r"_philox_.*": "a private generator, whose stream cannot be compared without a GPU",
    r"_(scaled_dot_product_flash_attention|flash_attention_forward)\.quantized": (
        "FlashAttention 3 supplies the kernel, which rounds to float8 tile by tile"
    ),
    r"_(flash|cudnn)_attention_forward_no_dropout_inplace": "it has no functional form",
    r"_fill_mem_eff_dropout_mask_": "torch's tests use it to see the kernel's mask",
    r"_triton_.*": "a slot for a kernel that the user registers",
    r"record_stream": "it tells the allocator about a stream, and computes nothing",
}


def cuda_only() -> list[str]:
    """Without the `out=` forms, which a trace replaces."""
    declarations = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    found = []
    for function in yaml.safe_load(declarations.read_bytes()):
        keys, name = " ".join(function.get("dispatch", ())), function["func"].partition("(")[0]
        is_delegated = "structured_delegate" in function
        if re.search(r"\bCUDA\b", keys) and not _ELSEWHERE.search(keys) and not is_delegated:
            found.append(name if "." in name else f"{name}.default")
    return sorted(name for name in found if not re.search(r"[._]out$", name))


def left() -> dict[str, str | None]:
    table = decomps.table()

    def reason(name: str) -> str | None:
        spellings = (name, name.partition(".")[0])
        return next((r for p, r in REASONS.items() for s in spellings if re.fullmatch(p, s)), None)

    return {n: reason(n) for n in cuda_only() if schemas.overloads(f"aten.{n}")[0] not in table}


def main() -> None:
    reasons, total = left(), len(cuda_only())
    for name, reason in reasons.items():
        print(f"aten.{name}: {reason or 'NO REASON'}")
    print(f"{total - len(reasons)} of {total} CUDA-only ops have an entry; {len(reasons)} are left")
    sys.exit(None in reasons.values())


if __name__ == "__main__":
    main()
