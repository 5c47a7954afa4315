"""Constants of nature. Masses are in GeV."""

GEV_PER_TESLA_CM = 0.00299792458
"""pT = this x field x radius of curvature."""
PION_MASS = 0.13957
KAON_MASS = 0.49368
PROTON_MASS = 0.93827
