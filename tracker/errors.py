"""The errors that users can mend."""


class TrackerError(Exception):
    """Bad input or usage. The message names the file, the place and the cause."""
