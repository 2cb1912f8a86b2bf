"""The CUDA back end. It starts in `device.py`."""
