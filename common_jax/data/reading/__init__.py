"""The one table reader, `table_file`, and the formats that it stands on."""
