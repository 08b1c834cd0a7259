import pytest
from hypothesis import given
from hypothesis import strategies as st

from recurra.tasks.options.language import LanguageOptions
from recurra.tasks.options.language_sizing import sized


def settle(characters, alphabet=68, **given):
    return sized(LanguageOptions.resolve(given), characters, alphabet)


@given(st.integers(1, 10**11), st.integers(4, 10_003), st.none() | st.floats(1e-9, 1e6))
def test_any_text_and_time_get_options_that_a_user_could_give(characters, alphabet, minutes):
    options = settle(characters, alphabet, minutes=minutes)
    assert LanguageOptions.resolve(vars(options)) == options
    assert None not in (options.units, options.embedding_size, options.dropout)
    assert options.learning_rate * options.weight_decay < 0.02


def test_the_width_grows_with_time_until_the_text_is_too_short():
    widths = [settle(10**9, minutes=minutes).units for minutes in (0.2, 1, 10, 60)]
    assert widths == sorted(set(widths))
    assert settle(50_000, minutes=60).units < widths[0]


def test_a_text_that_is_read_often_is_regularised_more():
    once, often = settle(10**9, minutes=1), settle(10**5, minutes=1)
    assert once.dropout == 0 < often.dropout
    assert once.weight_decay < often.weight_decay


def test_given_options_stay():
    given = {"units": 7, "dropout": 0.0, "learning_rate": 0.5, "weight_decay": 0.0}
    assert vars(settle(10**4, minutes=9, **given)).items() >= given.items()


@pytest.mark.parametrize("given", [{"cell": "elman"}, {"rule": "uoro"}, {"optimizer": "adamw"}])
def test_the_high_rate_goes_only_with_shampoo(given):
    options = settle(10**6, **given)
    assert options.optimizer == "adamw"
    assert options.learning_rate < settle(10**6).learning_rate / 3
