"""What the CUDA and OpenCL back ends share: a device with pooled memory."""
