"""Errors that a user can mend. The commands print their message without a traceback."""


class UserError(Exception):
    """A failure whose message names the cause and the cure."""


class InputError(UserError, ValueError):
    """A file, column, setting or checkpoint that cannot be used as given."""


class TrainingError(UserError, RuntimeError):
    """Training that cannot go on, such as after a non-finite loss."""


class OutOfMemoryError(UserError, MemoryError):
    """Work that does not fit in the memory of a device or of the host."""
