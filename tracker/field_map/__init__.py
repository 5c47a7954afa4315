"""The text or ROOT file of a field map, read into a grid. It imports pyarrow or uproot only to read one."""

from tracker.field_map._heading import Heading as Heading
from tracker.field_map._read import FieldMap as FieldMap, read_field_map as read_field_map
from tracker.field_map._units import Quantity as Quantity
