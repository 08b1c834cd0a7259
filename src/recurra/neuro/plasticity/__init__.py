"""Weights that change inside the time loop, by local rules."""

from recurra.neuro.plasticity.cell import Plastic, PlasticState, learned_cell
from recurra.neuro.plasticity.local import Local, LocalRule
from recurra.neuro.plasticity.rules import STDP, Clip, Covariance, Hebb, Intrinsic, Normalise, Oja
from recurra.neuro.plasticity.sites import Bias, Synapses, Threshold

__all__ = [
    "STDP",
    "Bias",
    "Clip",
    "Covariance",
    "Hebb",
    "Intrinsic",
    "Local",
    "LocalRule",
    "Normalise",
    "Oja",
    "Plastic",
    "PlasticState",
    "Synapses",
    "Threshold",
    "learned_cell",
]
