"""Recognises the columns of another program's tracks by their names, and turns their values into our parameters."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tracker.arrays import Floats
from tracker.errors import TrackerError
from tracker.io.formats._names import listing
from tracker.io.formats._table import Table
from tracker.io.hits._layouts import NATIVE
from tracker.physics import wrap_angle
from tracker.units import UNITS_PER_CM

NEEDED = (
    "Tracks need a direction, as phi with eta, theta or tan_lambda, or as px, py and pz. "
    "Also read are frame or event, pt or q_over_p, charge, dca_xy or d0, z0 or dz, and hit_index"
)

# Names are compared in lower case, and without punctuation. Those that end in "fit" are ACTS's.
_NAMES = {
    "pt": ("pt", "transversemomentum"),
    "p": ("p", "momentum"),
    "q_over_pt": ("qoverpt", "qopt", "qpt", "signed1pt"),
    "q_over_p": ("qoverp", "qop", "qp", "eqopfit"),
    **{f"p{axis}": (f"p{axis}", f"momentum{axis}") for axis in "xyz"},
    "eta": ("eta", "pseudorapidity"),
    "theta": ("theta", "ethetafit"),
    "tan_lambda": ("tanlambda", "tanl", "tgl", "cottheta", "ctgtheta"),
    "lambda": ("lambda",),
    "phi": ("phi", "phi0", "azimuth", "ephifit"),
    "charge": ("charge", "q", "sign"),
    "dca_xy": ("dcaxy", "d0", "dxy", "loc0", "loca", "eloc0fit"),
    "z0": ("z0", "dz", "dcaz", "loc1", "locb", "eloc1fit"),
    "n_hits": ("nhits", "nhit", "nmeasurements", "nclusters", "nvalid", "nlayers"),
    "hits": (
        *("hitindex", "hitindices", "hits", "hitid", "hitids", "hitidx", "clusters", "clusterids"),
        *("measurements", "measurementsid", "measurementids"),
    ),
}
_PER_OUR_UNIT = {"gev": 1.0, "mev": 1e3, "tev": 1e-3, "rad": 1.0, "mrad": 1e3, "deg": 180 / np.pi} | {
    str(unit): factor for unit, factor in UNITS_PER_CM.items()
}
# A unit ends a name, as in "d0 [mm]", "pt_MeV" or "q/p (1/GeV)".
_UNIT = re.compile(rf"[\W_]+(?:[1ec]/)?({'|'.join(_PER_OUR_UNIT)})(?:rees)?(?:/c)?(?:\^?-1)?\W*$")
_LIKE_TRACKS = re.compile(r"tra?c?k|^rec|fit", re.IGNORECASE)
_LARGEST_ANGLES = {"phi": 2 * np.pi, "theta": np.pi, "lambda": np.pi / 2}


def _spelling(name: str) -> tuple[str, str | None]:
    """Return the letters and digits of a name, and the unit at its end."""
    plain = name.casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    unit = _UNIT.search(plain)
    return re.sub(r"[\W_]", "", plain[: unit.start()] if unit else plain), unit[1] if unit else None


def looks_like_tracks(name: str) -> bool:
    return bool(_LIKE_TRACKS.search(name))


def frame_column(table: Table, prefix: str = "") -> str | None:
    return table.find_loosely(*NATIVE.frames, *(prefix + name for name in NATIVE.frames), "EventHeader.eventNumber")


@dataclass(frozen=True)
class TrackColumns:
    by_role: dict[str, str]
    """The roles are the keys of `_NAMES`. Only those that are needed are here."""
    frame: str | None

    @classmethod
    def find(cls, table: Table, collection: str = "") -> "TrackColumns | None":
        """The names may share a beginning, as `trk_pt` and `trk_eta` do. `collection` chooses among several."""
        spelled = {_spelling(name)[0]: column for name, column in reversed(table.names.items())}
        ends = (*_NAMES["phi"], *_NAMES["px"])
        prefixes = {name.removesuffix(end) for name in spelled for end in ends if name.endswith(end)}
        found: dict[str, dict[str, str]] = {}
        for prefix in sorted(prefixes & {_spelling(collection)[0]} if collection else prefixes, key=len):
            named = ((role, spelled.get(prefix + name)) for role, names in _NAMES.items() for name in reversed(names))
            # One letter in front marks true values, as in ACTS's `t_phi` and `tpx`.
            roles = _needed({role: column for role, column in named if column}) if len(prefix) != 1 else None
            if roles and roles not in found.values():
                found[prefix] = roles
        chosen = [""] if "" in found else [*filter(looks_like_tracks, found)] or [*found]
        if len(chosen) > 1:
            columns = sorted(found[prefix].get("phi") or found[prefix]["px"] for prefix in chosen)
            how = f"{table.file}:{table.tree}/NAME, where NAME starts its branches' names"
            raise TrackerError(
                f"{table.place}: holds {len(chosen)} sets of tracks, with {listing(columns, 8)}. "
                + (f"Choose one as {how}" if table.tree else "Keep the columns of one")
            )
        return cls(found[chosen[0]], frame_column(table, chosen[0])) if chosen else None

    @property
    def stated(self) -> frozenset[str]:
        """These parameters have their unit in their name."""
        with_unit = {role for role, column in self.by_role.items() if _spelling(column)[1]}
        has_momentum = bool(with_unit & {"pt", "p", "px", "q_over_pt", "q_over_p"})
        return frozenset(with_unit & {"dca_xy", "z0"} | ({"pt"} if has_momentum else set()))

    def in_degrees(self, values: Mapping[str, Floats]) -> list[str]:
        """Tell from some values which of the angles that state no unit are too large to be in rad."""
        plain = (role for role in _LARGEST_ANGLES if role in values and not _spelling(self.by_role[role])[1])
        return [role for role in plain if 2 * np.sum(np.abs(values[role]) > _LARGEST_ANGLES[role]) > len(values[role])]

    def parameters(self, stored: Mapping[str, Floats], in_degrees: Sequence[str]) -> dict[str, Floats]:
        """Return eta and phi, and whichever of pt, charge, dca_xy, z0 and n_hits the values give."""
        v = {role: own / per_our_unit(self.by_role[role]) for role, own in stored.items()}
        v |= {role: np.radians(v[role]) for role in in_degrees}
        with np.errstate(all="ignore"):
            if "px" in v:
                v |= {"phi": np.arctan2(v["py"], v["px"]), "pt": np.hypot(v["px"], v["py"])}
                v["tan_lambda"] = v["pz"] / v["pt"]
            elif "theta" in v or "lambda" in v:
                v["tan_lambda"] = np.tan(v["lambda"] if "lambda" in v else np.pi / 2 - v["theta"])
            v["eta"] = v["eta"] if "eta" in v else np.arcsinh(v["tan_lambda"])
            if (inverse := v.get("q_over_pt", v.get("q_over_p"))) is not None:
                v.setdefault("charge", np.sign(inverse))
                v.setdefault("pt" if "q_over_pt" in v else "p", 1 / np.abs(inverse))
            if "p" in v:
                v.setdefault("pt", v["p"] / np.cosh(v["eta"]))
            v["phi"] = wrap_angle(v["phi"])
        if "pt" in v:
            v["pt"] = np.abs(v["pt"])
        return {name: v[name] for name in ("pt", "eta", "phi", "charge", "dca_xy", "z0", "n_hits") if name in v}


def per_our_unit(column: str) -> float:
    """Return how many of the unit in a column's name make a cm, a GeV or a rad. It is 1 if the name has none."""
    return _PER_OUR_UNIT.get(_spelling(column)[1] or "", 1.0)


def plain_column(table: Table, *names: str) -> str | None:
    """Find a column by one of these names, with or without a unit."""
    spelled = {_spelling(name)[0]: column for name, column in reversed(table.names.items())}
    return next((spelled[name] for name in names if name in spelled), None)


def _needed(roles: dict[str, str]) -> dict[str, str] | None:
    """Keep one way to each parameter. Return None if there is none to the direction."""

    def first(*ways: str) -> list[str]:
        return [way for way in ways if way in roles][:1]

    polar = first("eta", "theta", "tan_lambda", "lambda")
    if polar and "phi" in roles:
        kept = ["phi", *polar, *first("pt", "q_over_pt", "q_over_p", "p")]
        if len(kept) == 2 and roles.keys() >= {"px", "py", "pz"}:
            kept = ["px", "py", "pz"]
    elif roles.keys() >= {"px", "py", "pz"}:
        kept = ["px", "py", "pz"]
    else:
        return None
    kept += first("charge", "q_over_pt", "q_over_p")
    return {role: roles[role] for role in (*kept, "dca_xy", "z0", "n_hits", "hits") if role in roles}
