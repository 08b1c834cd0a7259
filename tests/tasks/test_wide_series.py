import numpy as np

import recurra


def test_a_thousand_columns_that_move_together_train_with_the_default_rate():
    random = np.random.default_rng(0)
    levels = random.standard_normal(96)
    series = levels[:, None, None] + 0.5 * random.standard_normal((96, 6, 1000))
    model = recurra.train("regress", (series[:64], levels[:64]), epochs=20, quiet=True)
    assert model.outcome.ending == "finished"
    assert model.evaluate((series[64:], levels[64:]))["rmse"] < 0.5 * levels.std()
