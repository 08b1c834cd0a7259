"""From a cell's Python to a graph, and knowing when that graph is out of date."""
