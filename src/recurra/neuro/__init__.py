"""A workbench for models of neural circuits: trial tasks, closed loops, plasticity and lesions."""
