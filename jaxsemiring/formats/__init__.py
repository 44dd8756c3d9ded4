"""Reading and writing machines and corpora: one file a format.

A reader takes a `lines.Source`, and a writer yields text. `files` chooses among them, and `atomic` does the writing.
"""
