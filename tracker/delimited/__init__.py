"""The one reader of CSV and of other tables in text. Hits, truth and field maps all go through it.

`Text` decodes a file, a `Header` says where its rows start and what separates their cells, and pyarrow parses them.
"""

from tracker.delimited._cells import (
    as_floats as as_floats,
    as_integer_lists as as_integer_lists,
    as_numbers as as_numbers,
    first_non_number as first_non_number,
    shortened_integer as shortened_integer,
    trimmed as trimmed,
)
from tracker.delimited._header import Header as Header, find_header as find_header, find_numbers as find_numbers
from tracker.delimited._rows import (
    MarkedRows as MarkedRows,
    Rows as Rows,
    WrongWidthError as WrongWidthError,
    read_rows as read_rows,
)
from tracker.delimited._text import BLOCK_BYTES as BLOCK_BYTES, Text as Text
