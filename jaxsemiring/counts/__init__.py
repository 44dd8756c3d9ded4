"""Constraints, and distributions over counts. Nothing here knows a machine or a grammar: strings come from a `source`.

Three words have a fixed sense in this package. A *law* is a distribution over counts, held as logarithms. A *window*
is the range of counts of one event that a single string may have. A *tally* is a sum over all the strings that must
fall in a range, such as a total.

Any `constraints` become one `demand`: a window for each event, and tallies for the corpus. The source fills a table
over a `grid` of counts, and the `windows` turn that into one string's law over the tallies. The law is reweighted by a
`tilt` and raised to the corpus's `powers`, which gives the evidence. To `allocate`, the tallies are `split` over the
strings, and each string gets a cell of the grid.

Probabilities are float64 logarithms throughout, so everything past the demand runs inside `double`.
"""
