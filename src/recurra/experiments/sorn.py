"""Lazar, Pipa and Triesch (2009), "SORN: a self-organizing recurrent neural network".

Binary units hear the words a b^8 c and d e^8 f in random order. To foresee c or f they must count.
STDP, intrinsic plasticity and normalisation, which know nothing of the task, give each repetition a
state of its own; in the network as it started, the repetitions run together.
"""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from recurra.analysis.drawing import BLUE, GREY, restyle
from recurra.cells import expose
from recurra.experiments.outcome import Measure, Outcome, Target
from recurra.layers import Recurrent
from recurra.models.reservoirs.readouts import Ridge
from recurra.neuro.plasticity import (
    Intrinsic,
    Local,
    LocalRule,
    Normalise,
    Plastic,
    Synapses,
    Threshold,
    learned_cell,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LETTERS, REPEATS, SYNAPSES_A_UNIT, LEARNING_RATE, TARGET_RATE = "abcdef", 8, 10, 0.001, 0.1
WORDS = torch.tensor([[first, *REPEATS * [first + 1], first + 2] for first in (0, 3)])
Pair = tuple[Tensor, Tensor]


class Network(nn.Module):
    """x = [W_ee x - W_ei y + input > T_e], and then y = [W_ie x > T_i], for a letter as input.

    Exposes `inner`, the x that would have come with no input, which alone is read out.
    """

    recurrent: Tensor
    inhibition: Tensor
    excitation: Tensor
    pools: Tensor
    threshold: Tensor
    inhibitory_threshold: Tensor

    def __init__(self, units: int) -> None:
        super().__init__()
        connected = (torch.rand(units, units) < SYNAPSES_A_UNIT / units).fill_diagonal_(False)
        pool = torch.arange(units) // (units // 20)
        for name, value in {
            "recurrent": functional.normalize(torch.rand(units, units) * connected, 1),
            "inhibition": functional.normalize(torch.rand(units, units // 5), 1),
            "excitation": functional.normalize(torch.rand(units // 5, units), 1),
            "pools": (pool == torch.arange(len(LETTERS))[:, None]).to(torch.get_default_dtype()),
            "threshold": torch.rand(units) / 2,
            "inhibitory_threshold": torch.rand(units // 5) / 2,
        }.items():
            self.register_buffer(name, value)

    def initial_state(self, batch_size: int) -> Pair:
        units, inhibitory = self.inhibition.shape
        return self.pools.new_zeros(batch_size, units), self.pools.new_zeros(batch_size, inhibitory)

    def forward(self, letter: Tensor, state: Pair) -> tuple[Tensor, Pair]:
        x, y = state
        drive = x @ self.recurrent.T - y @ self.inhibition.T - self.threshold
        expose("inner", (drive > 0).to(x.dtype))
        x = (drive + functional.embedding(letter, self.pools) > 0).to(x.dtype)
        y = (x @ self.excitation.T > self.inhibitory_threshold).to(x.dtype)
        return x, (x, y)


class Timing(LocalRule):
    """STDP with a window of one step: w += rate (post(t) pre(t - 1) - post(t - 1) pre(t))."""

    def initial_state(self, local: Local) -> Pair:
        return local.pre, local.post

    def forward(self, local: Local, before: Pair) -> tuple[Tensor, Pair]:
        change = local.post * before[0] - before[1] * local.pre
        return local.weight + LEARNING_RATE * change, (local.pre, local.post)


def self_organising(network: Network) -> Plastic:
    mask = network.recurrent > 0
    return Plastic(
        network,
        Synapses("recurrent", Timing(), Normalise(1), mask=mask, signs=1, pre="output"),
        Threshold("threshold", Intrinsic(LEARNING_RATE, TARGET_RATE)),
    )


def draw_letters(steps: int) -> Tensor:
    """(steps, 1), in whole words."""
    return WORDS[torch.randint(2, (steps // WORDS.shape[1],))].view(-1, 1)


class Score(NamedTuple):
    by_place: Tensor
    """The share of letters foreseen at each place in a word but the first, which is a toss."""
    activity: Tensor
    letters: Tensor


def score(network: nn.Module, letters: Tensor) -> Score:
    """Fit a linear readout of the coming letter on one half, and test it on the other."""
    activity, _, traces = Recurrent(network).record(letters)
    (fitted, tested), (known, unknown) = traces["inner"][:, 0].chunk(2), letters[:, 0].chunk(2)
    ridge = Ridge(fitted.shape[1], len(LETTERS))
    ridge.add(fitted, functional.one_hot(known).float())
    guesses = functional.linear(tested.double(), *ridge.solve(1e-3)).argmax(1)
    right = (guesses == unknown).view(-1, WORDS.shape[1])
    return Score(right[:, 1:].double().mean(0), activity[len(known) :, 0], unknown)


def run(*, units: int = 200, steps: int = 50_000, readout_steps: int = 5000) -> Outcome:
    network = Network(units)
    plastic = self_organising(network)
    _, state = Recurrent(plastic)(draw_letters(steps))
    learned = learned_cell(plastic, state)
    letters = torch.cat([draw_letters(readout_steps) for _ in range(2)])
    before, after = score(network, letters), score(learned, letters)
    static, organised = before.by_place.mean().item(), after.by_place.mean().item()
    measures = {
        "share of letters foreseen": Measure(organised, Target(least=0.97)),
        "the same with no plasticity": Measure(static),
        "gain from plasticity": Measure(organised - static, Target(least=0.001)),
    }
    return Outcome(measures, partial(_draw, before, after))


def _draw(before: Score, after: Score, figure: "Figure") -> None:
    panels = figure.subplot_mosaic("acd;bcd", width_ratios=[5, 3, 3])
    places, rates = restyle(panels["c"], panels["d"])
    shown = 5 * WORDS.shape[1]
    fastest = max(found.activity.mean(0).max().item() for found in (before, after))
    bins = torch.linspace(0, fastest, 41).tolist()
    networks = ("static", before, GREY, "a"), ("self-organised", after, BLUE, "b")
    for label, found, colour, panel in networks:
        (raster,) = restyle(panels[panel])
        raster.plot(*found.activity[:shown].nonzero().T, "s", markersize=0.9, color=colour)
        raster.set_xticks(range(shown), [LETTERS[each] for each in found.letters[:shown]], size=8)
        raster.tick_params(axis="x", length=0)
        raster.set(ylabel="unit", xlim=(-1, shown), ylim=(0, found.activity.shape[1]))
        raster.set_title(f"Spikes, {label}", size="medium")
        places.plot(range(2, WORDS.shape[1] + 1), found.by_place, "o-", color=colour, label=label)
        rates.hist(found.activity.mean(0).numpy(), bins, color=colour, alpha=0.75)
    panels["b"].set_xlabel("letter heard")
    places.set(xlabel="place in the word", ylabel="share foreseen", ylim=(0, 1.04))
    places.set_xticks(range(2, WORDS.shape[1] + 1))
    places.set_title("Counting", size="medium")
    places.legend(frameon=False, loc="lower left")
    rates.set(xlabel="spikes a step", ylabel="units")
    rates.set_title("Firing rates", size="medium")
