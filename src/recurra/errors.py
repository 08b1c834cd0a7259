"""The error for faults that the user can mend."""


class RecurraError(ValueError):
    """Bad data, options or saved model. The command line prints the message and nothing else."""
