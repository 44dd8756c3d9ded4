"""Warnings that point at the user's own line."""

import inspect
import warnings


def warn(message: str) -> None:
    """A `UserWarning` from the nearest caller outside this package, however deep in it the cause was found."""
    # From Python 3.12 on, `skip_file_prefixes` does this.
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("jaxsemiring."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
