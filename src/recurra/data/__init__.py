"""Reading, tokenising and batching. Knows no model."""
