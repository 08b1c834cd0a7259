"""Any step that the engine can trace, as a Scan.

Only the recurrence is in the loop. What it needs of the inputs is worked out before, for all steps
at once, and what the outputs need of it afterwards.
"""

from collections.abc import Iterable, Sequence

from recurra.engine.graph import Node, dependents, in_order
from recurra.engine.tree import Tree
from recurra.export.builder import Value
from recurra.export.padding import Padding, select
from recurra.export.rows import Rows, Traced
from recurra.export.trees import leaves, map_values


def run_scan(
    traced: Traced, x: Tree, state: Tree, context: Tree, padding: Padding | None, reverse: bool
) -> tuple[Tree, Tree]:
    """(outputs, final state) for the (time, batch, ...) values that were traced."""
    trace, nodes, step = traced.trace, traced.nodes, traced.trace.graph
    inputs, contexts = leaves(x), leaves(context)
    if padding:  # which may hold anything, such as a token that no table has
        inputs = list(map(padding.clear, inputs))
    leading, batch = inputs[0].sizes(0, 2), inputs[0].sizes(1, 2)
    all_steps, start = Rows(traced, leading, 2), Rows(traced, batch, 1)
    all_steps.bind(nodes, "input", inputs)
    all_steps.bind(nodes, "context", [each.expand(leading, *each.row) for each in contexts])
    start.bind(nodes, "context", contexts)
    start.bind(step.states, "state", leaves(state))

    kept = _kept(step.outputs, step.next_states)
    sequences, constants = _given(nodes, [*step.next_states, *kept])
    # A Scan counts its steps by a sequence.
    scanned = [all_steps.whole(node) for node in sequences] or inputs[:1]
    fixed = {node: start.whole(node) for node in constants}

    def body(states: list[Value], items: list[Value]) -> list[Value]:
        rows = Rows(traced, batch, 1)
        given = [*zip([*step.states, *sequences], states + items, strict=False), *fixed.items()]
        for node, value in given:
            rows.give(node, value)
        following = list(map(rows.whole, step.next_states))
        if padding:
            following = [select(items[-1], *pair) for pair in zip(following, states, strict=True)]
        return following + list(map(rows.whole, kept))

    finals: list[Value] = []
    if step.states:
        scanned += [padding.real] if padding else []
        initial = list(map(start.whole, step.states))
        finals = start.graph.scan(body, initial, scanned, reverse=reverse)
        for node, value in zip(kept, finals[len(initial) :], strict=True):
            all_steps.give(node, value)
    outputs = all_steps.outputs()
    typed = map(start.typed, finals, trace.results[len(step.outputs) :])
    final = map_values(lambda _: next(typed), state)
    return map_values(padding.clear, outputs) if padding else outputs, final


def _kept(outputs: Sequence[Node], next_states: Sequence[Node]) -> list[Node]:
    """What the loop stores of each step, for the outputs to be made from."""
    looped = {node for node in in_order(next_states) if node.recurrent}
    found = _boundary(outputs, looped | {node for node in in_order(outputs) if node.op == "state"})
    direct = [node for node in dict.fromkeys(outputs) if node.recurrent]
    # A readout is faster afterwards, but a matrix of state for each step would fill the memory.
    return found if _size(found) <= max(4096, 2 * _size(direct)) else direct


def _given(nodes: Sequence[Node], roots: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """What the loop is handed: for each step, and once for each row."""
    varying = dependents(nodes, lambda node: node.op == "input")
    by_row = dependents(nodes, lambda node: node.op in ("input", "context"))
    widest = max((n.size for n in by_row if n.op in ("input", "product", "lookup")), default=0)
    ready = {n for n in by_row if not n.recurrent and (n.size <= widest or n not in varying)}
    found = _boundary(roots, ready)
    return [n for n in found if n in varying], [n for n in found if n not in varying]


def _boundary(roots: Sequence[Node], members: set[Node]) -> list[Node]:
    """The first of the `members` that are met on the way back from the roots."""
    return [node for node in in_order(roots, members.__contains__) if node in members]


def _size(nodes: Iterable[Node]) -> int:
    return sum(node.size for node in nodes)
