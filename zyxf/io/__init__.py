"""Weights and checkpoints in files: safetensors, GGUF and npz."""

from zyxf.io.loading import load, metadata
from zyxf.io.saving import save

__all__ = ["load", "metadata", "save"]
