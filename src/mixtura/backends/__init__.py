"""Storage of the samples, and the mapping and summation of functions over their chunks."""

from mixtura.backends.memory import InMemory
from mixtura.backends.protocol import Backend, Chunk, Cost

__all__ = ["Backend", "Chunk", "Cost", "InMemory"]
