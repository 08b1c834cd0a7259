"""Each task's network as a graph. A `draft` takes the model and a frozen copy of its network.

What a network does to one step is traced from its own modules. Only what it does along time, or
across a picture, is written again here, and every export checks the one against the other.
"""
