"""Image compression and segmentation (Bishop, section 9.1.1)."""

from importlib import import_module
from typing import TYPE_CHECKING

from mixtura.images.quantization import Quantized, quantize, sheet

if TYPE_CHECKING:
    from mixtura.images.segmentation import Segmentation, Segmenter, segment

__all__ = ["Quantized", "Segmentation", "Segmenter", "quantize", "segment", "sheet"]


def __getattr__(name: str) -> object:
    """Import segmentation lazily: importing scikit-learn takes longer than quantizing a photograph."""
    if name not in __all__:
        raise AttributeError(f"module 'mixtura.images' has no attribute {name!r}")
    return getattr(import_module("mixtura.images.segmentation"), name)
