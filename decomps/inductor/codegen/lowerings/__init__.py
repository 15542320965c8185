"""Ops that exist only as lowerings to Inductor's loop IR. The `formulas` are written in them."""
