"""The EM loop that fits every model: an E step over the data, and then an M step."""

from mixtura.backends import InMemory
from mixtura.em.loop import run
from mixtura.em.protocol import Fit, Model, Status, Step, StoppingRule
from mixtura.em.stopping import RemainingGain, SmallGain

__all__ = ["Fit", "InMemory", "Model", "RemainingGain", "SmallGain", "Status", "Step", "StoppingRule", "run"]
