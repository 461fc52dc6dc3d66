"""The one exception for input that the user can repair."""


class InputError(ValueError):
    """Bad data, file or option. The message names the cause and the remedy in one sentence."""
