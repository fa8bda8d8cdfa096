"""What specarm raises and warns with, beyond Python's own types."""


class ConvergenceError(RuntimeError):
    """An iterative solve did not reach its tolerance. The message says what to try."""


class ModelWarning(UserWarning):
    """The data disagree with an assumption of the model. The message says what was done about it."""
