"""The experiments on self-organisation, cut down."""

import statistics

from matplotlib.figure import Figure

from recurra.experiments import EXPERIMENTS


def test_waves_halve_the_width_of_a_map_and_shuffled_frames_do_not():
    outcome, figure = EXPERIMENTS["retinal-waves"].run(waves=30), Figure()
    outcome.draw(figure)
    assert len(figure.axes) == 8
    assert all(target is None or value in target for value, target in outcome.measures.values())


def test_sorn_counts_better_than_the_network_that_it_started_as():
    outcomes = [EXPERIMENTS["sorn"].run(seed, readout_steps=2000) for seed in range(3)]
    outcomes[0].draw(figure := Figure())
    assert all(axes.has_data() for axes in figure.axes)
    for name, (_, target) in outcomes[0].measures.items():
        median = statistics.median(outcome.measures[name].value for outcome in outcomes)
        assert target is None or median in target, name
