"""Reading and writing machines and corpora: one file a format."""
