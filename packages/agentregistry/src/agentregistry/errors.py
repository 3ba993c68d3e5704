"""The errors of this package. Each message names the cause and the next step."""


class RegistryError(Exception):
    """The root of every error that this package raises.

    `hint` is for a front end that has a command for the next step. It is the step's name, and
    then what the step is about: `("enable_agent", "claude")`. It is empty if there is none.
    """

    def __init__(self, *args: object, hint: tuple[str, ...] = ()) -> None:
        super().__init__(*args)
        self.hint = hint


class NotFoundError(RegistryError):
    """Nothing has that name."""


class ConflictError(RegistryError):
    """The request clashes with what is there: a taken name, a disabled agent, a busy session."""


class InvalidError(RegistryError):
    """A name, a declaration or a file is not well formed."""


class StorageError(RegistryError):
    """The state folder or its database cannot be used."""
