"""What a recurrent layer does, as data that can draw itself."""

from recurra.analysis.activity import UnitActivity, unit_activity
from recurra.analysis.fixed import FixedPoints, fixed_points
from recurra.analysis.gates import GateSaturation, gate_saturation
from recurra.analysis.gradients import GradientFlow, gradient_flow
from recurra.analysis.interventions import lesion, perturb
from recurra.analysis.lyapunov import LyapunovSpectrum, lyapunov_exponents
from recurra.analysis.runs import Run, capture
from recurra.analysis.trajectories import Trajectories, state_trajectories

__all__ = [
    "FixedPoints",
    "GateSaturation",
    "GradientFlow",
    "LyapunovSpectrum",
    "Run",
    "Trajectories",
    "UnitActivity",
    "capture",
    "fixed_points",
    "gate_saturation",
    "gradient_flow",
    "lesion",
    "lyapunov_exponents",
    "perturb",
    "state_trajectories",
    "unit_activity",
]
