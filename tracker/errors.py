"""The errors that users can mend."""

from tracker.urls import without_secrets


class TrackerError(Exception):
    """Bad input or usage. The message names the file, the place and the cause."""

    def __init__(self, message: str = "") -> None:
        super().__init__(without_secrets(message))


class UnreachableError(TrackerError):
    """A server does not hand out a file, so nothing is known of what it holds."""
