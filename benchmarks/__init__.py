"""Times zyxf against JAX on the same source and inputs. Run it with `python -m benchmarks`."""
