"""The reaching experiment, with fewer updates."""

from matplotlib.figure import Figure

from recurra.experiments import EXPERIMENTS


def test_every_direction_ends_within_a_centimetre():
    outcome, figure = EXPERIMENTS["reach"].run(updates=600), Figure()
    for name, (value, target) in outcome.measures.items():
        assert value in target, name
    outcome.draw(figure)
    assert all(axes.has_data() for axes in figure.axes)
