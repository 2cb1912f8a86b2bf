"""From a graph of whole arrays to the graph that each device of a mesh runs. `pipeline.py` is the way in."""
