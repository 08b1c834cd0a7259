"""The flip-flop and the comparison of rules, cut down, and the gallery's files."""

import re
from pathlib import Path

import torch
from matplotlib.figure import Figure

from recurra.engine.cpu.memory import new_tensor
from recurra.experiments import EXPERIMENTS, flip_flop, rules

DOCS = Path(__file__).parents[2] / "docs"


def measured(name, **changes):
    outcome, figure = EXPERIMENTS[name].run(**changes), Figure(layout="constrained")
    outcome.draw(figure)
    assert all(axes.has_data() for axes in figure.axes)
    return outcome.measures


def test_the_flip_flop_has_eight_attractors():
    for label, (value, target) in measured("flip-flop", updates=600, starts=256).items():
        assert target is None or value in target, f"{label}: {value}"


def test_each_channel_holds_its_last_pulse():
    pulses, held = flip_flop.draw_pulses(5)
    last = torch.zeros_like(pulses[0])
    for pulse, wanted in zip(pulses, held, strict=True):
        last = torch.where(pulse != 0, pulse, last)
        assert torch.equal(last, wanted)


def test_exact_rules_agree_and_learn():
    measures = measured("rules", units=8, updates=120, longest=100)
    values = {label: measure.value for label, measure in measures.items()}
    assert max(values["BPTT, MSE"], values["RTRL, MSE"], values["e-prop, MSE"]) < 0.2
    assert values["reservoir, MSE"] < 0.8
    assert values["RTRL, cosine with BPTT"] > 0.9999 > values["e-prop, cosine with BPTT"]
    assert values["e-prop, cosine with BPTT"] > values["UORO, cosine with BPTT"]
    assert values["RTRL, MB at 100 steps"] > values["truncated BPTT, MB at 100 steps"]


def test_the_answer_is_the_cued_value():
    trials = rules.TASK.sample(50, seed=0)
    values, cues = trials.inputs.unbind(2)
    assert torch.equal(trials.targets[-1, :, 0], values.T[cues.T == 1])
    assert trials.mask.sum(1).nonzero().tolist() == [[39]]


def test_memory_counts_both_allocators_at_their_peak():
    def work():
        for _ in range(3):
            torch.empty(2**20)
            new_tensor((2**21,), torch.float32)

    assert 12 * 2**20 <= rules.peak_bytes(work) < 15 * 2**20


def test_the_gallery_shows_an_experiment_in_each_small_image():
    shown = set(re.findall(r"\(gallery/(.+?)\.png\)", (DOCS / "gallery.md").read_text("utf-8")))
    images = list((DOCS / "gallery").glob("*.png"))
    assert {image.stem for image in images} == shown <= EXPERIMENTS.keys()
    assert sum(image.stat().st_size for image in images) < 2e6
