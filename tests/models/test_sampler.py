import numpy as np
import pytest

from recurra.models.sampling import Sampler

LOGITS = np.array([*np.log([0.1, 0.4, 0.2, 0.3]), -np.inf], np.float32)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1, 4, 2, 3, 0]),
        ({"temperature": 0.5}, [1, 16, 4, 9, 0]),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e-30}, [0, 1, 0, 0, 0]),
        ({"top_k": 2}, [0, 4, 0, 3, 0]),
        ({"top_k": 99}, [1, 4, 2, 3, 0]),
        ({"top_p": 0.75}, [0, 4, 2, 3, 0]),
        ({"top_p": 0.01}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3, 0]),
    ],
)
def test_draws_follow_the_distribution(options, weights):
    sample = Sampler(seed=0, **options)
    shares = np.bincount([sample(LOGITS) for _ in range(4000)], minlength=5) / 4000
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), rtol=0.15)
