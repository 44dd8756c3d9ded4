"""A progress bar, on a terminal only."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax


@contextlib.contextmanager
def progress_bar(
    description: str, total: int, wanted: bool = True, delay: float = 1.0
) -> Iterator[Callable[..., None]]:
    """Gives `advance(amount, result)`, which waits for the result if there is a bar to move.

    The bar appears once the work has taken `delay` seconds, so that a quick call neither flashes nor pays for one.
    """
    due, done, bar = time.monotonic() + delay, 0, None

    def advance(amount: int, result: Any = None) -> None:
        nonlocal wanted, done, bar
        done += amount
        if wanted and time.monotonic() >= due:
            wanted, bar = False, _shown(stack, description, total)
        if bar is not None:
            jax.block_until_ready(result)
            bar.update(*bar.task_ids, completed=done)

    with contextlib.ExitStack() as stack:
        advance(0)
        yield advance


def _shown(stack: contextlib.ExitStack, description: str, total: int) -> Any:
    import rich.console
    import rich.file_proxy
    import rich.progress

    console = rich.console.Console(stderr=True)
    has_another_bar = isinstance(sys.stderr, rich.file_proxy.FileProxy)
    if has_another_bar or not console.is_terminal or jax.process_index() > 0:
        return None
    bar = stack.enter_context(rich.progress.Progress(console=console, transient=True, redirect_stdout=False))
    bar.add_task(description, total=total)
    return bar
