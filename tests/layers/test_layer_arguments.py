import pytest
import torch
from layers.layer_examples import INPUTS, UNITS, Conditioned, Decay
from torch import nn
from torch.nn.utils.rnn import pack_sequence

from recurra import Bidirectional, Recurrent, Stack, cells, expose

X = torch.zeros(4, 2, INPUTS)
H = torch.zeros(2, UNITS)


class NoForward(nn.Module):
    initial_state = Decay.initial_state


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"x": X[:, 0]}, r"\(time, batch, features\)"),
        ({"x": X.numpy()}, "must be a tensor"),
        ({"x": (X, X[1:])}, "same"),
        ({"x": pack_sequence([X[0]])}, "PackedSequence"),
        ({"x": X[..., :2]}, "takes 3 input features, got 2"),
        ({"x": X.double()}, "float64 and the parameters"),
        ({"state": (H[:1], H[:1])}, "batch size of 2"),
        ({"state": (H[None], H[None])}, "batch first"),
        ({"state": (H[:, :2], H[:, :2])}, "state must be like"),
        ({"state": (H, H[:, :1])}, "state must be like"),
        ({"state": H}, "state must be like"),
        ({"state": 0}, "must be a tensor"),
        ({"lengths": [4]}, "each of the 2 rows"),
        ({"lengths": [5, 1]}, "from 0 to"),
        ({"lengths": [-1, 1]}, "from 0 to"),
        ({"lengths": [2.0, 1.5]}, "integers"),
        ({"resets": torch.zeros(2, 4)}, r"\(time, batch\) = \(4, 2\)"),
        ({"context": H}, "takes no context"),
    ],
)
def test_a_bad_call_says_what_is_wrong(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Recurrent(cells.LSTM(INPUTS, UNITS))(**{"x": X, **call})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Recurrent(Decay), "got the class"),
        (lambda: Recurrent(nn.GRUCell(2, 2)), "initial_state"),
        (lambda: Recurrent(NoForward()), "forward"),
        (lambda: Recurrent(Decay(), backend="fast"), "auto, compiled, reference"),
        (lambda: Recurrent(Decay(), recurrent_dropout=1.5), "probability"),
        (lambda: Recurrent(Conditioned(), learn_initial_state=True), "depends on a context"),
        (lambda: Recurrent(Conditioned())(X, context=H[:1]), "context must be batch first"),
        (lambda: Recurrent(Conditioned())(X), "context"),
        (lambda: Recurrent(Decay(), reverse=True).stream(), "whole sequence"),
        (lambda: Recurrent(Decay()).step(torch.zeros(1)), r"\(batch, features\)"),
        (lambda: Recurrent(Decay()).stream()(X[0], H[:1]), "batch size of 2"),
        (lambda: Recurrent(cells.GRU(2, 2)).stream()(X[0]), "takes 2 input features"),
        (lambda: Bidirectional(Decay(), Decay()).step(X[0]), "whole sequence"),
        (lambda: Bidirectional(Decay(), Decay())(X, H), "one for each direction"),
        (lambda: Stack(nn.ReLU()), "at least one"),
        (lambda: Stack(Decay()), r"Recurrent\(cell\)"),
        (lambda: Stack(Recurrent(Decay()), nn.GRU(1, 1)), "cannot carry"),
        (lambda: Stack([Recurrent(Decay())]), "separate arguments"),
        (lambda: Stack(Recurrent(Decay()), Recurrent(Decay(), batch_first=True)), "agree"),
        (lambda: Stack(Recurrent(Decay()))(X, (H, H)), "tuple of 1"),
        (lambda: Stack(Recurrent(Decay()))(X, context=H), "takes no context"),
    ],
)
def test_misuse_says_what_is_wrong(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, x, h: h + x, "must return a pair"),
        (lambda self, x, h: (h, (h, h)), "state shaped like"),
        (lambda self, x, h: (h, torch.cat([h, x], 1)), "state shaped like"),
        (lambda self, x, h: (h * expose("gain", torch.ones(7)).sum(), h), "'gain' must be batch"),
    ],
)
def test_a_faulty_step_is_named(forward, message):
    cell = type("Faulty", (Decay,), {"forward": forward})()
    with pytest.raises((TypeError, ValueError), match=message):
        Recurrent(cell).record(torch.zeros(3, 2, 1))


def test_lengths_of_any_integer_kind():
    layer, x = Recurrent(Decay()), torch.ones(3, 2, 1)
    lengths = torch.tensor([3, 1])
    for given in (lengths.tolist(), lengths.numpy(), lengths.int(), list(lengths)):
        assert layer(x, lengths=given)[1].tolist() == [[1.75], [1]]
