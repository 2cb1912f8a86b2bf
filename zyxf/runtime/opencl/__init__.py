"""The OpenCL back end. It starts in `device.py`."""
