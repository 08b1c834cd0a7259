import torch

from recurra.analysis.drawing import blank_figure
from recurra.experiments import EXPERIMENTS
from recurra.experiments.match_to_sample import TASK


def test_the_test_stimulus_alone_tells_nothing():
    conditions = TASK.sample(4000, seed=0).conditions
    assert torch.equal(conditions["probe"] == conditions["direction"], conditions["match"])
    for probe in range(8):
        assert 0.4 < conditions["match"][conditions["probe"] == probe].float().mean() < 0.6


def test_the_circuit_learns_and_erasing_it_in_the_delay_gives_chance():
    outcome = EXPERIMENTS["match-to-sample"].run(updates=500, trials=2048)
    for name, (value, target) in outcome.measures.items():
        assert value > 0.9 if target is None else value in target, name
    outcome.draw(figure := blank_figure(10, 4))
    assert len(figure.axes) == 6
