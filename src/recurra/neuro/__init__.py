"""A workbench for models of neural circuits: trial tasks, closed loops, plasticity and lesions."""

from recurra.neuro.practice import respond, score, train
from recurra.neuro.task import Script, Task, TrialTask
from recurra.neuro.trials import Score, Trials, trial_loss

__all__ = [
    "Score",
    "Script",
    "Task",
    "TrialTask",
    "Trials",
    "respond",
    "score",
    "train",
    "trial_loss",
]
