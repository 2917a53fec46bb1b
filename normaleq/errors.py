"""What normaleq raises and warns. Bad input is a plain ValueError."""


class SolveError(RuntimeError):
    """A method broke down, diverged or did not converge. The message names the next step."""


class Diverged(SolveError):
    """The learning rate was too large."""


class NotEnoughMemory(SolveError, MemoryError):
    """The work was refused before it started, because it cannot fit in memory."""


class RankWarning(UserWarning):
    """Some columns are constant or collinear, so the data do not fix their coefficients."""


class UsageError(ValueError):
    """A mistake in a command, an option or a file. The command line prints it as one message."""
