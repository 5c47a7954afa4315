"""The file of a field map, as ACTS writes it, read into a grid. It imports pyarrow or uproot only to read one."""

from tracker.field_map._read import read_field_map as read_field_map
