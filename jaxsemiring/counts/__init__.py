"""Constraints, and laws over counts. Nothing here knows what a machine is: strings come from a `source`.

Any `constraints` become one `demand`: a window of counts for each string, and tallies for the corpus. The source fills
a table over a `grid` of counts, and the `windows` turn that into one string's law over the tallies. The law is
reweighted by a `tilt` and raised to the corpus's `powers`, which gives the evidence. To `allocate`, the tallies are
`split` over the strings, and each string gets a cell of the grid.

Probabilities are float64 logarithms throughout, so everything past the demand runs inside `double`.
"""
