"""One step on weights that no longer change, with as little Python as possible."""

from collections.abc import Callable

import torch
from torch import Tensor

from recurra.engine import noise, tree
from recurra.engine.call import Call, Tensors, contiguous
from recurra.engine.errors import CompileError
from recurra.engine.program import Program
from recurra.engine.reference import run_reference
from recurra.engine.tree import Tree

Advance = Callable[[Tree, Tree], tuple[Tree, Tree] | None]


def freeze_reference(call: Call, keys: Tensor | None = None) -> Advance:
    def advance(x: Tree, state: Tree) -> tuple[Tree, Tree] | None:
        inputs = tree.map_tensors(lambda tensor: tensor[None], x)
        if tree.outline((inputs, state)) != tree.outline((call.inputs, call.state)):
            return None
        with torch.no_grad():
            outputs, state = run_reference(call._replace(inputs=inputs, state=state), keys)
        return tree.map_tensors(lambda tensor: tensor[0].detach(), outputs), state

    return advance


def freeze_program(program: Program, call: Call, tensors: Tensors[Tensor]) -> Advance:
    trace, dtype, device = program.trace, program.trace.dtype, program.trace.device
    with torch.no_grad():
        dense = tensors.map(lambda tensor: contiguous(tensor.detach()))
        operands = program.forward_operands(program.forward_pass, dense, call.timeline)
    run = program.forward_pass.kernel.freeze(call.timeline, operands)
    structure = tree.flatten((call.inputs, call.state))[1]
    expected = [(x.shape[1:], x.dtype) for x in tensors.inputs]
    expected += [(state.shape, state.dtype) for state in tensors.states]
    blanks = [*(output[0] for output in operands["output"]), *operands["final"], *operands["sum"]]
    result_structure = tuple, None, (trace.output_structure, tree.flatten(call.state)[1])
    count, noisy, needs_checking = len(trace.results), trace.noisy, program.needs_checking
    empty_like, flatten, unflatten = torch.empty_like, tree.flatten, tree.unflatten

    def advance(x: Tree, state: Tree) -> tuple[Tree, Tree] | None:
        given, found = flatten((x, state))
        if found != structure:
            return None
        for position, (tensor, (shape, kind)) in enumerate(zip(given, expected, strict=False)):
            if tensor.shape != shape or tensor.dtype is not kind or tensor.device != device:
                return None
            if kind is not dtype or not tensor.is_contiguous() or tensor.is_neg():
                given[position] = tensor.detach().to(dtype).resolve_neg().contiguous()
        results = list(map(empty_like, blanks))
        keys = noise.draw_keys(1) if noisy else None
        run(given + results, keys)
        if needs_checking:
            try:
                results = program.checked(results[:count], results[count:])
            except CompileError:
                return freeze_reference(call, keys)(x, state)
        return unflatten(result_structure, results)

    return advance
