"""Times zyxf against JAX or PyTorch on the same inputs. Run it with `python -m benchmarks`."""
