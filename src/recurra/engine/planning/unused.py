"""Removes from a backward pass what flows from outputs that the loss does not use.

Feeding zeros instead would not do: zero times an infinite derivative is NaN.
"""

from collections.abc import Collection

from recurra.engine import graph
from recurra.engine.graph import Node, Total
from recurra.engine.planning.scans import Scan

_KEEP_ZERO = frozenset({"neg", "add", "sub", "concat", "copy", "product", "reduce"})


def without_outputs(scan: Scan, unused: Collection[int]) -> Scan:
    absent: set[Node] = set()

    def rule(old: Node, new: Node) -> Node:
        gone = [arg in absent for arg in old.args]
        if old.op == "output_grad":
            is_absent = old.attribute in unused
        elif old.op == "where":
            is_absent = any(gone[1:]) and all(graph.is_constant(x, 0) for x in new.args[1:])
        elif old.op in ("mul", "div", "view"):
            is_absent = any(gone) if old.op == "mul" else gone[0]
        else:
            zeros = (graph.is_constant(arg, 0) for arg in new.args)
            is_absent = old.op in _KEEP_ZERO and any(gone) and all(zeros)
        if not is_absent:
            return new
        absent.add(old)
        return graph.constant(0, old.shape)

    def mapped_total(total: Total) -> Total:
        if total.op == "outer" and not absent.isdisjoint(total.args):
            return total._replace(args=tuple(graph.constant(0, arg.shape) for arg in total.args))
        return total._replace(args=tuple(mapped[arg] for arg in total.args))

    summed = [arg for total in scan.totals for arg in total.args]
    mapped = graph.rewrite([*(node for _, node in scan.carries), *scan.outputs, *summed], rule)
    return scan._replace(
        carries=tuple((leaf, mapped[following]) for leaf, following in scan.carries),
        outputs=tuple(mapped[output] for output in scan.outputs),
        totals=tuple(map(mapped_total, scan.totals)),
    )
