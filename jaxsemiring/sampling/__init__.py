"""Drawing corpora, freely or given how often an event occurs.

The count `table` gives each state's sum for each number of occurrences. Its law for one string is reweighted by a
`tilt`, raised to the corpus's `powers` by `convolution`, and a total is `split` over the strings. Then the `walk`
draws each string with its own count, from the `choices` that the table implies.
"""
