"""A sparse buffer gives the numbers of the same matrix held densely."""

import pytest
import torch
from engine_checks import Formula, assert_compiles_and_matches, results_and_gradients, sequence
from torch.nn import functional

from recurra import CompileError, Recurrent

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* beta", "ignore:Sparse invariant")

PRODUCTS = {
    "linear": lambda h, matrix: functional.linear(h, matrix),
    "on the right": lambda h, matrix: h @ matrix,
    "on the left": lambda h, matrix: (matrix @ h.T).T,
    "sparse.mm": lambda h, matrix: torch.sparse.mm(matrix, h.T).T,
}


def thinned(*shape, density=0.2, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype) * (torch.rand(shape) < density)


def reservoir(matrix, product=functional.linear):
    cell = Formula(
        lambda cell, x, h: (cell.input(x) + product(h, cell.matrix)).tanh(), 5, len(matrix)
    )
    cell.register_buffer("matrix", matrix)
    return cell.to(matrix.dtype)


def assert_equals_dense(cell, x, **options):
    layer = Recurrent(cell, backend="compiled")
    found = results_and_gradients(layer, x, **options)
    cell.matrix, layer.backend = cell.matrix.to_dense(), "reference"
    torch.testing.assert_close(found, results_and_gradients(layer, x, **options))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("name", PRODUCTS)
def test_each_way_to_write_it(name, layout):
    assert_equals_dense(
        reservoir(thinned(19, 19).to_sparse(layout=layout), PRODUCTS[name]), sequence()
    )


@pytest.mark.parametrize("batch_size", [1, 2, 3, 41])
@pytest.mark.parametrize(("units", "density"), [(1, 1), (7, 0), (150, 0.01), (600, 0.3)])
def test_sizes_and_lengths(units, density, batch_size):
    cell = reservoir((thinned(units, units, density=density) / 15).to_sparse())
    lengths = torch.randint(7, (batch_size,)) if batch_size > 1 else None
    assert_equals_dense(cell, sequence(6, batch_size), lengths=lengths)


def test_a_rectangular_matrix_on_the_input_and_the_state():
    cell = Formula(lambda cell, x, h: functional.linear(torch.cat([x, h], 1), cell.matrix).tanh())
    cell.register_buffer("matrix", thinned(19, 24, dtype=torch.float32).to_sparse())
    assert_equals_dense(cell, sequence(dtype=torch.float32))


def test_repeated_entries_add_up_and_new_values_count():
    matrix = torch.sparse_coo_tensor([[2, 0, 2], [1, 2, 1]], [0.5, 1.0, 0.25], (3, 3)).double()
    layer, x = Recurrent(reservoir(matrix), backend="compiled"), sequence()
    layer(x)
    layer.cell.matrix._values().mul_(2)
    advance, state = layer.stream(), None
    for step in x.detach():
        output, state = advance(step, state)
    torch.testing.assert_close(output, layer(x)[0][-1])
    assert_equals_dense(layer.cell, x)


def test_nan_spreads_only_along_the_entries():
    layer = Recurrent(reservoir(torch.eye(9).to_sparse()), backend="compiled")
    state = torch.zeros(1, 9).index_fill(1, torch.tensor([0, 4]), torch.nan)
    assert layer(torch.randn(3, 1, 5), state)[1].isnan().equal(state.isnan())


def test_a_dense_matrix_may_take_its_place():
    cell = reservoir(thinned(19, 19).to_sparse())
    layer, x = Recurrent(cell, backend="compiled"), sequence()
    before = layer(x)[0]
    cell.matrix = cell.matrix.to_dense()
    torch.testing.assert_close(layer(x)[0], before)
    assert_compiles_and_matches(cell)


def test_anything_else_with_it_is_refused():
    cell = reservoir(thinned(19, 19).to_sparse(), lambda h, matrix: h @ (matrix * 2))
    with pytest.raises(CompileError, match=r"mul at .* works on a sparse tensor"):
        Recurrent(cell, backend="compiled")(sequence())


def test_an_index_outside_the_matrix_is_an_error():
    matrix = torch.sparse_coo_tensor([[0], [1 << 20]], [1.0], (3, 3), check_invariants=False)
    with pytest.raises(IndexError, match="outside"):
        Recurrent(reservoir(matrix))(torch.randn(2, 1, 5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_one_row_through_uneven_lists(dtype):
    matrix = thinned(83, 83, density=0.1, dtype=dtype) / 3
    matrix[5], matrix[:, 82], matrix[16:40] = 0.01, 0.02, 0
    for product in functional.linear, torch.matmul:
        assert_equals_dense(reservoir(matrix.to_sparse(), product), sequence(6, 1, dtype=dtype))


@pytest.mark.parametrize("windows", [True, False])
def test_a_matrix_that_only_selects(windows, monkeypatch):
    units = 70 + windows  # kernels are cached by plan
    if not windows:
        monkeypatch.setattr("recurra.engine.cpu.layout.suits_windows", lambda *_: False)
    matrix = functional.one_hot(torch.randint(units, (units,)), units) * thinned(
        units, 1, density=0.6
    )
    assert_equals_dense(reservoir(matrix.to_sparse()), sequence(6, 1))
