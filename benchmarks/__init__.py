"""Side-by-side measurements of Recurra and its peers. Run `python -m benchmarks --help`."""
