"""Every op checks its own offsets and indices. A training step needs each condition only once."""

import torch
from torch.fx import GraphModule


def drop_repeated_checks(*graphs: GraphModule) -> None:
    """For the parts of one joint graph, in which equal conditions are already one tensor."""
    checked = {}
    for module in graphs:
        checks = module.graph.find_nodes(
            op="call_function", target=torch.ops.aten._assert_async.msg
        )
        for check in checks:
            condition = check.args[0].meta.get("val", check)
            if id(condition) in checked and not check.users:
                module.graph.erase_node(check)
            checked[id(condition)] = condition
        if checks:
            module.graph.eliminate_dead_code()
            module.recompile()
