"""The table of alignment constants, and its file. docs/alignment.md describes the format."""

from tracker.alignment_table._file import read_table as read_table, table_text as table_text
from tracker.alignment_table._table import CONSTANTS as CONSTANTS, AlignmentTable as AlignmentTable
