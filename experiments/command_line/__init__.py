"""The flags, the start-up and the error handling that the commands share."""
