"""The one training loop and the one saved format, which every task shares."""
