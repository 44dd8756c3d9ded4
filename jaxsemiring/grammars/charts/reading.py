"""Reading a corpus with a grammar: a chart for each lane in turn, from which something is kept for each position."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from jaxsemiring.errors import TooLargeError
from jaxsemiring.grammars.charts.bands import bands_of
from jaxsemiring.grammars.charts.inside import Parser, kept_charts, parser_of, read_chart
from jaxsemiring.grammars.charts.lanes import Lane, Lanes
from jaxsemiring.grammars.charts.rules import chart_rules
from jaxsemiring.grammars.grammar import Grammar
from jaxsemiring.grammars.sampling.work import MAX_WORK
from jaxsemiring.grammars.sums.distribution import distribution, finished
from jaxsemiring.grammars.syntax import Syntax
from jaxsemiring.numerics import memory
from jaxsemiring.numerics.programs import differentiating
from jaxsemiring.numerics.staging import is_eager, on_host
from jaxsemiring.semirings.elements import rounding_of
from jaxsemiring.semirings.log import Log

_MOST_ENTRIES = (1 << 31) - 1  # They are numbered in int32.


def normalised_parser(grammar: Grammar, groups: Lanes) -> tuple[Parser, Int[Array, ""]]:
    """That of the grammar's distribution, and its status. For use inside `double`."""
    require_room(grammar.syntax, groups)
    solved = distribution(grammar)
    finished(grammar, solved.status, None)  # An eager call raises now, before any chart is filled.
    return parser_of(grammar.syntax, Log(), solved.logs, rounding_of(grammar)), solved.status


def read_lanes(syntax: Syntax, parser: Parser, read: Partial, groups: Lanes) -> Float[Any, "positions ..."]:
    """`read_chart` for all the lanes, end to end. An eager result is on the host. For use inside `double`."""
    eager = is_eager(parser, read, groups)
    if eager:  # Once, and not for each lane.
        parser, read = jax.device_put((parser, read))

    def of_group(widths: int, lanes: Lane) -> Any:
        bands = jax.tree.map(jnp.asarray, bands_of(syntax, widths))
        one = functools.partial(read_chart, read, parser, bands=bands)
        if eager:
            return np.concatenate([one(Lane(*lane)) for lane in zip(*on_host(lanes), strict=True)])
        return lax.collapse(lax.map(jax.checkpoint(one), lanes), 0, 2)

    found = (np if eager else jnp).concatenate([of_group(*group) for group in groups.items()])
    # What is impossible stays so under any small change, and its derivative is 0.
    return jnp.where(found == -np.inf, -np.inf, found) if differentiating() else found


def require_room(syntax: Syntax, groups: Lanes) -> None:
    """Raise a `TooLargeError` if the work on a lane is past the limit, or would not fit in memory."""
    for widths, lanes in groups.items():
        _require_chart(syntax, widths, lanes.label.shape[-1])


def _require_chart(syntax: Syntax, widths: int, positions: int) -> None:
    rules, bands = chart_rules(syntax), bands_of(syntax, widths)
    pairs, steps = len(rules.joins.left), len(rules.joins.rule) + len(rules.words.rule)
    chart = bands.num_rows * positions
    numbers = 3 * chart + 4 * (pairs + steps) * positions
    if differentiating():
        splits = sum(band.most_splits * len(band.pairs) for band in bands.each)
        numbers += 2 * kept_charts(widths) * chart + 4 * splits * positions
    what = f"the chart of {rules.num_categories:,} symbols over {positions:,} positions"
    advice = "use shorter strings, a smaller width=, or fewer long rules"
    each = (bands.longest - bands.shortest + 1).astype(float)
    # Of all the widths of two children, at all the positions, about a third lie within the string.
    products = each[rules.joins.left] @ each[rules.joins.right] * positions / 3
    for size, limit, unit in (chart, _MOST_ENTRIES, "entries"), (products, MAX_WORK, "multiplications"):
        if size > limit:
            raise TooLargeError(f"{what} would take {size:.2g} {unit}, past the limit of {limit:.2g}; {advice}")
    memory.require(8 * numbers, what, advice)
