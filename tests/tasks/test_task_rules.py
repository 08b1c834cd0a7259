"""Tasks trained by the online rules."""

import random

import pytest
import torch

import recurra
from recurra.data.batches import Batch
from recurra.errors import RecurraError
from recurra.models.language import LanguageNetwork
from recurra.tasks.next_token import batch_loss
from recurra.tasks.options.language import LanguageOptions
from recurra.training.teaching import teaching

SMALL = {"units": 12, "dropout": 0, "quiet": True}


def echoes(count):
    """The first letter of each word comes again at its end, so only memory predicts that."""
    return "".join(f"{letter}--{letter} " for letter in random.Random(0).choices("ab", k=count))


def test_rtrl_on_running_text_has_the_gradient_of_no_truncation():
    def gradients(rule, window):
        torch.manual_seed(0)
        options = LanguageOptions.resolve({"rule": rule, "units": 6, "dropout": 0})
        sizes = {"embedding_size": 3, "units": 6, "layers": 2, "dropout": 0}
        network, tokens = LanguageNetwork(recurra.cells.GRU, 5, **sizes), torch.randint(5, (13, 2))
        batches = [
            Batch(inputs=x, targets=y, lengths=None, continues=True)
            for x, y in zip(tokens[:-1].split(window), tokens[1:].split(window), strict=True)
        ]
        with teaching(network, rule, streams=options.streams):
            state = None
            for batch in batches:
                loss, state = batch_loss(network, batch, state)
                loss.backward()
        return [each.grad for each in network.stack.parameters()]

    torch.testing.assert_close(gradients("rtrl", 2), gradients("bptt", 12))
    assert not torch.allclose(gradients("bptt", 2)[0], gradients("bptt", 12)[0], atol=1e-3)


@pytest.mark.parametrize("rule", ["rtrl", "eprop", "uoro"])
def test_a_classifier_learns_and_saves_as_any_other(rule, tmp_path):
    chance = random.Random(0)
    labels = chance.choices(["good", "bad"], k=80)
    table = {"text": [f"it was {each} on day {chance.randrange(9)}" for each in labels]}
    table["label"] = labels
    recurra.train("classify", table, rule=rule, epochs=8, out=tmp_path / "model", **SMALL)
    model = recurra.load(tmp_path / "model")
    assert (model.options.rule, model.options.bidirectional) == (rule, False)
    assert model.evaluate(table)["accuracy"] == 1


def test_the_rule_changes_the_recurrent_weights():
    options = SMALL | {"epochs": 2, "optimizer": "adamw"}
    weights = [
        recurra.train("lm", [echoes(40)], rule=rule, **options).network.stack[0].cell
        for rule in ("bptt", "eprop")
    ]
    assert not torch.allclose(weights[0].recurrent.weight, weights[1].recurrent.weight)


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("tag", {"bidirectional": True}, "cannot train a --bidirectional"),
        ("translate", {}, "through an encoder"),
        ("lm", {"units": 2048}, "GB of memory"),
    ],
)
def test_a_rule_that_cannot_work_says_so(task, options, cause):
    with pytest.raises(RecurraError, match=cause):
        recurra.train(task, [echoes(400)], rule="rtrl", quiet=True, **options)
