"""The one section splitter. `section_table` is the way in."""
