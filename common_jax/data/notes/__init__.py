"""The one section splitter, `sections`, and its headings."""
