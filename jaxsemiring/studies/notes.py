"""Warnings as text. A study's work may run on another computer, and its report is read long after it."""

import contextlib
import warnings
from collections.abc import Iterator

_OF_RESULTS = UserWarning, RuntimeWarning  # The others, such as deprecations, speak of code.
_LONGEST = 1000


@contextlib.contextmanager
def noting(notes: list[str], about: str) -> Iterator[None]:
    """Add each new warning to `notes`, in place of showing it. The filters do not decide, since one may hide it."""
    show = warnings.showwarning

    def note(message: Warning | str, category: type[Warning], *place: object, **details: object) -> None:
        if not issubclass(category, _OF_RESULTS):
            show(message, category, *place, **details)  # type: ignore[arg-type]
        elif "compilation cache" not in str(message):  # JAX then compiles the program itself.
            text = f"{about}: {' '.join(str(message).split())}"[:_LONGEST]
            notes.extend([text] * (text not in notes))

    with warnings.catch_warnings():
        for category in _OF_RESULTS:
            warnings.simplefilter("always", category)
        warnings.showwarning = note
        yield
