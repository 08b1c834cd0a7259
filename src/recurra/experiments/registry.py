"""The experiments by name. Imports no torch, so that the command line can list them at once."""

import pkgutil
from inspect import signature
from typing import Any, NamedTuple

from recurra.errors import RecurraError
from recurra.experiments.outcome import Outcome
from recurra.tasks.options import SEED


class Experiment(NamedTuple):
    function: str
    """`module:function` in this package. It draws all its randomness from torch's generator."""
    summary: str

    def run(self, seed: int = 0, **changes: Any) -> Outcome:
        """Follow the protocol, or one with `changes` to the function's keyword arguments."""
        import torch

        function = pkgutil.resolve_name(f"{__package__}.{self.function}")
        if unknown := changes.keys() - signature(function).parameters.keys():
            raise RecurraError(f"This experiment has no setting {min(unknown)!r}.")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(SEED.convert("seed", seed))
            return function(**changes)


EXPERIMENTS = {
    "adding": Experiment(
        "adding:run", "Gated cells add two numbers marked among 200; a vanilla cell cannot"
    ),
    "adding-long": Experiment("adding:run_long", "An LSTM adds two numbers marked among 2,000"),
    "reber": Experiment("reber:run", "An LSTM learns the embedded Reber grammar"),
    "elman-xor": Experiment("elman_xor:run", "Elman's network finds XOR in a stream of bits"),
    "jordan": Experiment("jordan:run", "Jordan's network turns a constant plan into a sequence"),
    "gradient-flow": Experiment(
        "gradient_flow:run", "Gradients vanish or explode on their way back, and clipping helps"
    ),
    "influence": Experiment(
        "influence:run", "RTRL finds a parameter that a truncated gradient drives away"
    ),
    "rflo": Experiment("rflo:run", "Local traces and random feedback teach a periodic output"),
    "force": Experiment("force:run", "FORCE turns a chaotic network into a pattern generator"),
    "rules": Experiment("rules:run", "Six ways to learn one memory task, side by side"),
    "mackey-glass": Experiment("mackey_glass:run", "A reservoir continues a chaotic series"),
    "narma": Experiment("narma:run", "A reservoir imitates a nonlinear system of order ten"),
    "memory-capacity": Experiment(
        "memory_capacity:run", "A linear reservoir recalls as many inputs as it has units"
    ),
    "lorenz": Experiment("lorenz:run", "A reservoir forecasts the Lorenz system, running free"),
    "evidence": Experiment(
        "evidence:run", "Spiking units count cues and wait to answer, taught by BPTT and by e-prop"
    ),
    "hopfield": Experiment("hopfield:run", "Hopfield memories restore patterns, up to a capacity"),
    "liquid": Experiment("liquid:run", "A random spiking circuit names time-warped spike patterns"),
    "match-to-sample": Experiment(
        "match_to_sample:run", "A circuit under Dale's law holds a direction in mind over a delay"
    ),
    "reach": Experiment("reach:run", "A GRU moves a two-link arm to targets, with late feedback"),
    "flip-flop": Experiment("flip_flop:run", "A network holds three bits in eight attractors"),
    "retinal-waves": Experiment(
        "retinal_waves:run", "Spontaneous waves sharpen a map; shuffled activity breaks it up"
    ),
    "sorn": Experiment("sorn:run", "Three kinds of plasticity teach a binary network to count"),
}


def experiment_named(name: str) -> Experiment:
    if name not in EXPERIMENTS:
        raise RecurraError(f"There is no experiment {name!r}. There are: {', '.join(EXPERIMENTS)}.")
    return EXPERIMENTS[name]
