"""The formats of outputs, one to a file. `store/outputs.py` registers them.

Each has a function `write(draft, datasets, resources)`. The dataset under "" is the root, whose
lazy variables it computes in one pass.
"""
