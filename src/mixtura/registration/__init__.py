"""Matching and aligning point sets by Coherent Point Drift (Myronenko and Song 2010)."""

from mixtura.registration.api import register
from mixtura.registration.result import PoorFitWarning, Registration

__all__ = ["PoorFitWarning", "Registration", "register"]
