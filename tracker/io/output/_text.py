"""Makes the names of files fit for pages, plots and JSON."""

import re

_UNDECODED = re.compile("[\udc80-\udcff]")  # Python holds a byte of a name that is not UTF-8 as one of these.


def readable(text: str) -> str:
    """Write each byte that is not UTF-8 as a backslash, an x and its two hexadecimal digits."""
    return _UNDECODED.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", text)
