"""Carrying an exception out of a parallel region, where it would otherwise end the process.

Each iteration of a shared loop becomes a `try` block, which costs nothing until a check fails. A
thread that has failed skips its other iterations, and the error is thrown again after the region.
"""

import re
from typing import Any

_THROWS = re.compile(r"TORCH_CHECK\(|\bthrow\b")
_SHARED_LOOP = re.compile(r"#pragma omp for(?: collapse\((\d+)\))?")
_SINGLE = "#pragma omp single"
_DECLARATION = "std::exception_ptr check_error; bool check_failed = false;"
_KEEP_ERROR = '_Pragma("omp critical") check_error = std::current_exception();'


def _text(line: Any) -> str:
    return str(getattr(line, "line", line))


def _block_after(lines: list[Any], at: int) -> tuple[int, int]:
    """The lines of the first opening brace from `at` on, and of the brace that closes it."""
    first = next(n for n in range(at, len(lines)) if _text(lines[n]).strip() == "{")
    closing = _text(lines[first]).replace("{", "}")
    return first, next(n for n in range(first, len(lines)) if _text(lines[n]) == closing)


def _catch_in_block(lines: list[Any], at: int) -> bool:
    """Make a `try` of the block that the OpenMP pragma in line `at` governs, if it can throw."""
    pragma = _text(lines[at]).strip()
    if not (loop := _SHARED_LOOP.match(pragma)) and pragma != _SINGLE:
        return False
    first, last = _block_after(lines, at)
    for _ in range(int(loop[1] or 1) - 1 if loop else 0):
        first, last = _block_after(lines, first + 1)
    if not any(_THROWS.search(_text(line)) for line in lines[first:last]):
        return False
    lines[at] += " firstprivate(check_failed)"
    lines[first] = lines[first].replace("{", "if (!check_failed) try {")
    lines[last] += f" catch (...) {{ check_failed = true; {_KEEP_ERROR} }}"
    return True


def rethrow_after_region(code: Any, start: int, worksharing: Any) -> None:
    """For the loop nest from line `start` of `code`. No later loop reads what it left undone."""
    lines = code._lines
    if sum(_catch_in_block(lines, at) for at in range(start, len(lines))):
        worksharing.close()
        code.writeline("if (check_error) std::rethrow_exception(check_error);")
        if lines[0] != _DECLARATION:
            lines.insert(0, _DECLARATION)
