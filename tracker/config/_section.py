"""What all tables of a config share."""

from typing import Annotated

import msgspec

Number = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
LayerNumber = Annotated[int, msgspec.Meta(ge=0)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable, hashable table."""
