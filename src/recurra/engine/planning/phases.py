"""Decides which values get memory, and whether each is made before, during or after the steps."""

from recurra.engine import graph
from recurra.engine.graph import Node, Total
from recurra.engine.planning.scans import Scan

BEFORE, DURING, AFTER = range(3)
STORED = frozenset({"copy", "product", "reduce"})
"""Nodes that are written to scratch memory. All between them is fused."""


def roots(scan: Scan) -> list[Node]:
    return [*_sinks(scan), *(arg for total in scan.totals for arg in total.args)]


def place_copies(scan: Scan) -> Scan:
    """Mark with "copy" each value that has to be in scratch memory for its readers."""
    late = _late(scan)

    def kept(old: Node, new: Node, reader_is_late: bool) -> Node:
        """A step's values are gone when the block ends, unless they are stored."""
        if reader_is_late and old.recurrent and old not in late and base(new).op not in STORED:
            return _copy(new)
        return new

    def rule(old: Node, new: Node) -> Node:
        pairs = zip(old.args, new.args, strict=True)
        return new.with_args(_fit(old.op, kept(a, b, old in late)) for a, b in pairs)

    mapped = graph.rewrite(roots(scan), rule)

    def fit_total(total: Total) -> Total:
        if total.op == "add":
            return total._replace(args=(mapped[total.args[0]],))
        return total._replace(
            args=tuple(_fit("product", kept(a, mapped[a], True)) for a in total.args)
        )

    return scan._replace(
        carries=tuple((leaf, mapped[following]) for leaf, following in scan.carries),
        outputs=tuple(mapped[output] for output in scan.outputs),
        totals=tuple(map(fit_total, scan.totals)),
        tape=scan.tape if scan.backward else tuple(mapped[node] for node in scan.tape),
    )


def assign_phases(scan: Scan) -> dict[Node, int]:
    """When each node's value is first at hand."""
    nodes, late = graph.in_order(roots(scan)), _late(scan)
    stepwise = [*_sinks(scan), *(node for node in nodes if node.recurrent)]
    early = set(graph.in_order(node for node in stepwise if node not in late))

    def phase(node: Node) -> int:
        if node not in early:
            return AFTER
        return DURING if node.recurrent else BEFORE

    return {node: phase(node) for node in nodes}


def base(node: Node) -> Node:
    return node.args[0] if node.op == "view" else node


def _sinks(scan: Scan) -> list[Node]:
    added = [total.args[0] for total in scan.totals if total.op == "add"]
    saves = () if scan.backward else scan.tape
    return [*(following for _, following in scan.carries), *scan.outputs, *saves, *added]


def _late(scan: Scan) -> set[Node]:
    """Products that the next step does not wait for, and all that follows from them."""
    awaited = set(graph.in_order(following for _, following in scan.carries))
    return graph.dependents(
        graph.in_order(roots(scan)),
        lambda node: node.op == "product" and node.recurrent and node not in awaited,
    )


def _fit(reader: str, arg: Node) -> Node:
    """`arg` in a form that a node of the kind `reader` can read."""
    if reader == "product":
        is_dense = arg.op != "view" or arg.attribute[1][-1:] in ((), (1,))
        readable = is_dense and base(arg).op in STORED | graph.CARRIED
    elif reader == "view":
        readable = arg.op in STORED or arg.op in graph.LEAVES or arg.op == "lookup"
    elif reader == "lookup":
        readable = base(arg).op in STORED
    else:
        readable = arg.op != "concat" or reader in ("copy", "concat")
    return arg if readable else _copy(arg)


def _copy(node: Node) -> Node:
    return graph.node("copy", [node], node.shape)
