"""Alphabets and corpora."""
