"""A pytest plugin that spares the tests work of Python, pytest and torch that proves nothing."""

import functools
import gc
import logging

# Tracing makes millions of objects that live until it ends. By default, Python looks for garbage
# after every 700.
GC_THRESHOLD = 50_000
gc.set_threshold(GC_THRESHOLD)


def pytest_collection_finish():
    from metas.compat.listings import load_composite_ops_once

    load_composite_ops_once()
    # Pytest gives a handler to each logger that does not propagate. With a handler on this one,
    # torch prints every graph, guard and fake tensor for it.
    trace_log = logging.getLogger("torch.__trace")
    trace_log.propagate = True
    trace_log.handlers.clear()
    gc.freeze()  # modules and collected tests never become garbage


def _call_with_a_large_stack(function):
    """Python maps its stack in blocks of 16 KiB, and unmaps each as soon as it is left.

    A tracer's deep calls cross those borders all the time. This frame is so large that it gets a
    block of 2 MiB, half of which is left for the calls below it.
    """
    function()


_call_with_a_large_stack.__code__ = _call_with_a_large_stack.__code__.replace(co_stacksize=1 << 17)


def pytest_itemcollected(item):
    item.runtest = functools.partial(_call_with_a_large_stack, item.runtest)
