"""Networks of the sequence shapes, built from any cell, and decoding from them."""
