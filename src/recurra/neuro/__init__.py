"""A workbench for models of neural circuits: trial tasks, closed loops, plasticity and lesions."""

from recurra.neuro import plasticity
from recurra.neuro.closed_loop import ClosedLoop, LoopOutput, LoopState
from recurra.neuro.integrators import euler, runge_kutta
from recurra.neuro.neurogym import NeuroGymTask
from recurra.neuro.plants import Motion, PointMass, TwoLinkArm
from recurra.neuro.practice import respond, score, train
from recurra.neuro.task import Script, Task, TrialTask
from recurra.neuro.trials import Score, Trials, trial_loss

__all__ = [
    "ClosedLoop",
    "LoopOutput",
    "LoopState",
    "Motion",
    "NeuroGymTask",
    "PointMass",
    "Score",
    "Script",
    "Task",
    "TrialTask",
    "Trials",
    "TwoLinkArm",
    "euler",
    "plasticity",
    "respond",
    "runge_kutta",
    "score",
    "train",
    "trial_loss",
]
