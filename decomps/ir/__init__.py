"""Editing an exported program. These names are for passes, in this package or outside it."""

from decomps.core.diagnostics import StateError, report_loss
from decomps.core.traits import same_sizes
from decomps.ir.constants import Constants
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import named_arguments, op_name
from decomps.ir.signatures import carried_state, has_explicit_state, updates_of
from decomps.ir.strides import base_of, contiguous_copy, restride
from decomps.ir.tags import Phase, forbid_merging, may_merge, phase_of, set_phase

__all__ = [
    "Constants",
    "GraphEditor",
    "Phase",
    "StateError",
    "base_of",
    "carried_state",
    "contiguous_copy",
    "forbid_merging",
    "has_explicit_state",
    "may_merge",
    "named_arguments",
    "op_name",
    "phase_of",
    "report_loss",
    "restride",
    "same_sizes",
    "set_phase",
    "updates_of",
]
