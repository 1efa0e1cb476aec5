"""Minimize a divergence, or any function, over any set by bare simulation.

>>> import baresim
>>> baresim.minimize("kl(q, uniform(6))", over="simplex", subject_to="dot(arange(6) + 1, q) >= 4.5").status
'solved'

Keywords are the keys of a problem file and the options of the command. Invalid input raises `ValueError`.
"""

from ._applications import Fit, divergence, fit, prune
from ._commands import estimate, maximize, minimize, probability
from ._native import VERSION
from ._problem import Problem
from ._progress import Progress
from ._result import Range, Result, Solution

__version__ = VERSION
__all__ = [
    "Fit",
    "Problem",
    "Progress",
    "Range",
    "Result",
    "Solution",
    "divergence",
    "estimate",
    "fit",
    "maximize",
    "minimize",
    "probability",
    "prune",
]
