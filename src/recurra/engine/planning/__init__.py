"""From a step's graph to the stages that any target runs."""
