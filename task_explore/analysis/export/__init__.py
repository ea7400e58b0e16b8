"""A model and its policy for other programs: plain arrays, C, CasADi and python-control."""

from task_explore.analysis.export.c_code import to_c
from task_explore.analysis.export.plain import exported
from task_explore.analysis.export.systems import to_casadi, to_control

__all__ = ["exported", "to_c", "to_casadi", "to_control"]
