"""What a recurrent layer does, as data that can draw itself."""

from recurra.analysis.activity import UnitActivity, unit_activity
from recurra.analysis.decoding import Decoding, decode
from recurra.analysis.fixed import FixedPoints, fixed_points
from recurra.analysis.gates import GateSaturation, gate_saturation
from recurra.analysis.gradients import GradientFlow, gradient_flow
from recurra.analysis.interventions import lesion, perturb
from recurra.analysis.lyapunov import LyapunovSpectrum, lyapunov_exponents
from recurra.analysis.psychometrics import PsychometricCurve, psychometric_curve
from recurra.analysis.runs import Run, capture
from recurra.analysis.trajectories import Trajectories, state_trajectories
from recurra.analysis.wiring import SortedWeights, sorted_weights

__all__ = [
    "Decoding",
    "FixedPoints",
    "GateSaturation",
    "GradientFlow",
    "LyapunovSpectrum",
    "PsychometricCurve",
    "Run",
    "SortedWeights",
    "Trajectories",
    "UnitActivity",
    "capture",
    "decode",
    "fixed_points",
    "gate_saturation",
    "gradient_flow",
    "lesion",
    "lyapunov_exponents",
    "perturb",
    "psychometric_curve",
    "sorted_weights",
    "state_trajectories",
    "unit_activity",
]
