"""The experiments on self-organisation, cut down."""

import statistics

from matplotlib.figure import Figure

from recurra.experiments import EXPERIMENTS


def test_waves_sharpen_a_map_long_before_shuffled_frames_break_it_up():
    outcome, figure = EXPERIMENTS["retinal-waves"].run(waves=30), Figure()
    outcome.draw(figure)
    assert len(figure.axes) == 11
    assert all(target is None or value in target for value, target in outcome.measures.values())
    values = {name: measure.value for name, measure in outcome.measures.items()}
    waves, shuffled = (
        values[f"{x}: share of the core left early on"] for x in ("waves", "shuffled")
    )
    assert waves < 0.55 < 0.7 < shuffled
    # Half of a Gaussian lies within 0.674 of its standard deviation.
    assert abs(values["core at first, in cells"] - 0.674 * 15) < 0.2


def test_sorn_counts_better_than_the_network_that_it_started_as():
    outcomes = [EXPERIMENTS["sorn"].run(seed, readout_steps=2000) for seed in range(3)]
    outcomes[0].draw(figure := Figure())
    assert all(axes.has_data() for axes in figure.axes)
    for name, (_, target) in outcomes[0].measures.items():
        median = statistics.median(outcome.measures[name].value for outcome in outcomes)
        assert target is None or median in target, name
