"""What PoCL, the OpenCL driver for CPUs, needs beyond other drivers."""
