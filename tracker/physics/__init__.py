"""Constants and formulas, each once. Units are cm, GeV and T."""

from tracker.physics._constants import (
    GEV_PER_TESLA_CM as GEV_PER_TESLA_CM,
    KAON_MASS as KAON_MASS,
    PION_MASS as PION_MASS,
    PROTON_MASS as PROTON_MASS,
)
from tracker.physics._field import FieldGrid as FieldGrid, solenoid_field as solenoid_field
from tracker.physics._helix import (
    Helices as Helices,
    circle_curvature as circle_curvature,
    curvature_of as curvature_of,
    pt_of as pt_of,
    wrap_angle as wrap_angle,
)
from tracker.physics._material import (
    HIGHLAND_GEV as HIGHLAND_GEV,
    effective_thickness as effective_thickness,
    scattering_angle as scattering_angle,
    slow_down as slow_down,
)
from tracker.physics._pdg import (
    K0S as K0S,
    LAMBDA as LAMBDA,
    V0_DECAYS as V0_DECAYS,
    can_be_mother as can_be_mother,
    charge_of as charge_of,
    has_known_charge as has_known_charge,
    is_long_lived as is_long_lived,
    is_short_lived as is_short_lived,
    species_of as species_of,
)
