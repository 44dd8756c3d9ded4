"""Reading and writing machines, grammars and corpora.

A format is one file, which ends in its `record.Format`. `files` lists the records, and knows nothing else of a format.
"""
