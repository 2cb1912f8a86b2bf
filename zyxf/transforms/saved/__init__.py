"""Compiled programs in files: `Compiled.save` and `load_compiled`."""
