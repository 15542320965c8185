"""The tags on nodes. A node that takes the place of another inherits them."""

from typing import Any, Literal, get_args

from torch.fx import Graph, Node

Phase = Literal["forward", "backward", "update"]
# `run_decompositions` and `torch.export.save` keep what stands under "custom" in a node's meta.
_PHASE, _UNMERGED = "decomps_phase_v1", "decomps_unmerged_v1"


def _set(node: Node, key: str, value: Any) -> None:
    node.meta["custom"] = {**node.meta.get("custom", {}), key: value}  # nodes share these dicts


def phase_of(node: Node) -> Phase | None:
    """The part of a training step that computes the node. None in any other program."""
    return node.meta.get("custom", {}).get(_PHASE)


def set_phase(node: Node, phase: Phase) -> None:
    if phase not in get_args(Phase):
        raise ValueError(f"a phase is one of {', '.join(get_args(Phase))}; got {phase!r}")
    _set(node, _PHASE, phase)


def complete_phases(graph: Graph) -> None:
    """In a training step, a call that has no phase yet gets that of the call before it."""
    calls = [node for node in graph.nodes if node.op == "call_function"]
    phase = next(filter(None, map(phase_of, calls)), None)
    for node in calls if phase else ():
        if own := phase_of(node):
            phase = own
        else:
            _set(node, _PHASE, phase)


def forbid_merging(node: Node) -> None:
    """`simplify` must not merge this node with an equal one, as when it recomputes a value."""
    _set(node, _UNMERGED, True)


def may_merge(node: Node) -> bool:
    return not node.meta.get("custom", {}).get(_UNMERGED)
