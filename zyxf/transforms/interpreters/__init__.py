"""The interpreters of graphs: forward mode, partial evaluation, transposition and batching."""
