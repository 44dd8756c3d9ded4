"""Drawing corpora, freely or given conditions on how often events occur.

Any `constraints` become one `demand`: a window of counts for each string, and tallies for the corpus. The count `table`
gives each state's sum for each cell of a `grid` of counts, and the `windows` turn it into each string's law over the
tallies. That law is reweighted by a `tilt` and raised to the corpus's `powers` by `convolution`, which gives the
`evidence`. To draw, the tallies are `split` over the strings, each string gets a cell, and the `walk` follows the
`choices` that the table implies.
"""
