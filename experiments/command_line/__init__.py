"""The flags and the error handling that the commands share."""
