"""The one table reader, `table_file`, the formats under it, and cells as times and text."""
