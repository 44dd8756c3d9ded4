"""A progress bar, on a terminal only."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import rich.console
import rich.progress


@contextlib.contextmanager
def progress_bar(description: str, total: int, wanted: bool) -> Iterator[Callable[[int, Any], None]]:
    """Gives `advance(amount, result)`, which waits for the result if there is a bar to move."""
    console = rich.console.Console(stderr=True)
    if not (wanted and console.is_terminal and jax.process_index() == 0):
        yield lambda amount, result: None
        return

    with rich.progress.Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)

        def advance(amount: int, result: Any) -> None:
            jax.block_until_ready(result)
            bar.advance(task, amount)

        yield advance
