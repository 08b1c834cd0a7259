"""The plastic phase of SORN in NumPy. Each variant gives (activity, weights, thresholds)."""

import numpy as np

from benchmarks.cases import Case
from benchmarks.peers import Variants
from benchmarks.peers.sorn import problem
from recurra.experiments.sorn import LEARNING_RATE, TARGET_RATE


def with_matrix(letters, recurrent, inhibition, excitation, pools, threshold, inhibitory_threshold):
    weight, threshold, dtype = recurrent.copy(), threshold.copy(), recurrent.dtype
    rates = (weight > 0) * dtype.type(LEARNING_RATE)
    x, y = np.zeros_like(threshold), np.zeros_like(inhibitory_threshold)
    activity = np.empty((len(letters), len(x)), bool)
    for fired, letter in zip(activity, letters, strict=True):
        np.greater(weight.dot(x) - inhibition.dot(y) + pools[letter], threshold, out=fired)
        new = fired.astype(dtype)
        y = (excitation.dot(new) > inhibitory_threshold).astype(dtype)
        change = np.array([new, -x]).T.dot(np.array([x, new]))
        change *= rates
        weight += change
        np.maximum(weight, 0, out=weight)
        weight /= np.maximum(weight.sum(1, keepdims=True), 1e-30)
        threshold += LEARNING_RATE * (new - TARGET_RATE)
        x = new
    return activity, weight, threshold


def with_lists(letters, recurrent, inhibition, excitation, pools, threshold, inhibitory_threshold):
    """Touches only the synapses that exist, and fetches each one's activity once a step."""
    threshold, dtype = threshold.copy(), recurrent.dtype
    # A unit with no synapse gets an empty one onto itself, which STDP never moves.
    posts, pres = ((recurrent > 0) | np.diag(~recurrent.any(1))).nonzero()
    weight, starts = recurrent[posts, pres], np.searchsorted(posts, np.arange(len(recurrent)))
    x, y = np.zeros_like(threshold), np.zeros_like(inhibitory_threshold)
    pre, post = x[pres], x[posts]
    activity = np.empty((len(letters), len(x)), bool)
    for fired, letter in zip(activity, letters, strict=True):
        drive = np.add.reduceat(weight * pre, starts) - inhibition.dot(y) + pools[letter]
        np.greater(drive, threshold, out=fired)
        x = fired.astype(dtype)
        y = (excitation.dot(x) > inhibitory_threshold).astype(dtype)
        new_pre, new_post = x.take(pres), x.take(posts)
        weight += LEARNING_RATE * (new_post * pre - post * new_pre)
        np.maximum(weight, 0, out=weight)
        weight /= np.maximum(np.add.reduceat(weight, starts), 1e-30).take(posts)
        threshold += LEARNING_RATE * (x - TARGET_RATE)
        pre, post = new_pre, new_post
    matrix = np.zeros_like(recurrent)
    matrix[posts, pres] = weight
    return activity, matrix, threshold


def _variants(simulate, case: Case) -> Variants:
    network, letters = problem(case)
    arrays = {name: value.numpy() for name, value in network.named_buffers()}
    heard = letters[:, 0].tolist()
    return {"": lambda: simulate(heard, **arrays)}


def organise(case: Case) -> Variants:
    return _variants(with_matrix, case)


def tuned_organise(case: Case) -> Variants:
    return _variants(with_lists, case)
