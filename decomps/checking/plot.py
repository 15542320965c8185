"""Loss curves as an SVG picture that needs nothing else."""

import html
import math
from collections.abc import Mapping, Sequence

_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 540, 30, 230
# Where the curves agree, the thin one lies on the broad one, and both stay in sight.
_PENS = (("#e69f00", 6), ("#0072b2", 2))


def _text(x: float, y: float, content: str, anchor: str, colour: str = "currentColor") -> str:
    place = f'x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}"'
    return f"<text {place}>{html.escape(content)}</text>"


def loss_curves(losses: Mapping[str, Sequence[float]]) -> str:
    finite = [loss for curve in losses.values() for loss in curve if math.isfinite(loss)]
    low, high = min(finite, default=0), max(finite, default=1)
    count = max(map(len, losses.values()))
    parts = [
        f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="gray"/>',
        _text(_LEFT - 8, _TOP + 4, f"{high:.4g}", "end"),
        _text(_LEFT - 8, _BOTTOM + 4, f"{low:.4g}", "end"),
        _text(_LEFT, _BOTTOM + 20, "step 1", "middle"),
        _text(_RIGHT, _BOTTOM + 20, f"step {count}", "end"),
    ]
    for place, ((name, curve), (colour, width)) in enumerate(
        zip(losses.items(), _PENS, strict=False)
    ):
        points = [
            f"{_LEFT + (_RIGHT - _LEFT) * i / max(count - 1, 1):.1f},"
            f"{_BOTTOM - (_BOTTOM - _TOP) * (loss - low) / (high - low or 1):.1f}"
            for i, loss in enumerate(curve)
            if math.isfinite(loss)
        ]
        pen = f'fill="none" stroke="{colour}" stroke-width="{width}" stroke-linecap="round"'
        parts.append(f'<polyline points="{" ".join(points[:1] + points)}" {pen}/>')
        parts.append(_text(_RIGHT, _TOP - 14 + 16 * place, name, "end", colour))
    frame = 'width="560" height="260" font-size="13" role="img" aria-label="The loss at each step"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>{"".join(parts)}</svg>'
