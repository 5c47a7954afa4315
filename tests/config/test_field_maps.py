"""A map's units and columns count however they are spelled, and no key beside a map is ignored."""

import numpy as np
import pytest
import uproot

from tracker import TrackerError, load_config
from tracker.config import config_from_builtins, field_map_of, plain

R, Z = (own.ravel() for own in np.meshgrid([0.0, 200, 400], [-600.0, -300, 0, 300, 600]))
ROWS = np.column_stack([R, Z, R * Z / 4e6, 0.2 - Z**2 / 4e6])  # These are in cm and T.
PROBES = np.array([[30.0, 100], [-20, 50], [250, -250]])


def write(folder, header="", per_cm=10, per_tesla=1, rows=ROWS):
    path = folder / "map.csv"
    scaled = rows * np.repeat([per_cm, per_tesla], rows.shape[1] // 2)
    np.savetxt(path, scaled, "%.9g", ",", header=header, comments="", encoding="utf-8")
    return path


def field_of(path, **keys):
    field = load_config("its2", {"field.map": path} | {f"field.{key}": value for key, value in keys.items()}).field
    return np.array(field_map_of(field).at(*PROBES))


@pytest.fixture(scope="module")
def right(tmp_path_factory):
    field = field_of(write(tmp_path_factory.mktemp("map")))
    assert field[2] == pytest.approx(0.2 - 0.0225 * 250 / 300)
    return pytest.approx(field, rel=1e-6)


@pytest.mark.parametrize(
    "header",
    [
        "r[cm],z[cm],Br[KG],Bz[kg]",
        "r_cm,z_cm,Br_kG,Bz_kG",
        "r,z,Br,Bz\ncm,cm,kG,kG",
        '"r","z","Br","Bz"\n"[cm]","[cm]","(kGauss)","(kGauss)"',
        "# cm cm kG kG",
        "R (CM);Z (CM);B_r (kilo-Gauss);B_z (kilogauss)",
        "rho/cm z/cm Brho/kG Bz/kG",
        "rcm zcm BrkG BzkG",
        "r cm, z cm, Br kG, Bz kG",
        "# r, z in centimetres, Br, Bz in kGs",
        "r z Br Bz (cm, kG)",
        r"$\rho$ {cm}, $z$ {cm}, $B_{\rho}$ <kG>, $B_{z}$ <kG>",
        "r [cm], z [cm], Br(r,z) [kG], Bz(r,z) [kG]",
        "# Units: cm, kG\nr,z,Br,Bz",
        "# A 2 T solenoid by T. Smith, with steps of 20 mm\n# Lengths in cm\n# Field in kG",
        "% Length unit: cm\n% r z mf.Br (kG) mf.Bz (kG)",
        "# Converted from a table in gauss\nr_cm z_cm Br_kG Bz_kG",
    ],
)
def test_a_unit_counts_in_any_spelling(tmp_path, right, header):
    assert field_of(write(tmp_path, header, 1, 10)) == right


@pytest.mark.parametrize(
    ("header", "per_cm", "per_tesla"),
    [
        ("r[m] z[m] Br[G] Bz[G]", 0.01, 1e4),
        ("# units are m, mT", 0.01, 1e3),
        ("r/\N{MICRO SIGN}m z/um Br/mT Bz/mT", 1e4, 1e3),
        ("r[in] z[in] Br[Wb/m^2] Bz[Wb/m^2]", 1 / 2.54, 1),
        ("# Authors: G. Jones, M. Rossi at 2 T\nr_pos z_pos Br_total Bz_total", 10, 1),
        ("# The field of the magnet, from map_m.txt\nr z Br Bz", 10, 1),
    ],
)
def test_other_units_and_words_that_are_none(tmp_path, right, header, per_cm, per_tesla):
    assert field_of(write(tmp_path, header, per_cm, per_tesla)) == right


def test_each_column_has_its_own_place_and_unit(tmp_path, right):
    rows = (ROWS * [1, 0.01, 1e4, 1])[:, [3, 1, 2, 0]]
    assert field_of(write(tmp_path, "B_z,z,B_r,radius\nT,m,G,cm", 1, 1, rows)) == right


@pytest.mark.parametrize(
    "header", [",r_cm,z_cm,Br_kG,Bz_kG", "# t [ns]  r [cm]  z [cm]  Br [kG]  Bz [kG]", "t,r,z,Br,Bz\ns,cm,cm,kG,kG"]
)
def test_a_header_picks_the_columns_among_others(tmp_path, right, header):
    rows = np.column_stack([np.arange(len(ROWS)), ROWS * [1, 1, 10, 10]])
    np.savetxt(tmp_path / "map.csv", rows, "%.9g", ",", header=header, comments="")
    assert field_of(tmp_path / "map.csv") == right


@pytest.mark.parametrize(
    "header", ["r z Br[a.u.] Bz[a.u.]", "r z Br[0.1 T] Bz[0.1 T]", "# Measured in gauss, converted to kG"]
)
def test_an_unclear_unit_must_be_stated(tmp_path, right, header):
    path = write(tmp_path, header, 10, 10)
    with pytest.raises(TrackerError, match=r"unclear; set field\.map_field_unit"):
        field_of(path)
    assert field_of(path, map_field_unit="kG") == right


def test_a_stated_unit_must_be_the_headers(tmp_path, right):
    path = write(tmp_path, "r_cm z_cm Br Bz", 1)
    assert field_of(path, map_length_unit="cm") == right
    with pytest.raises(TrackerError, match=r"length in cm, but field\.map_length_unit is mm"):
        field_of(path, map_length_unit="mm")


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("nodes", [[0, 300, 600], [150, 450, 750]])
def test_either_half_of_a_map_is_mirrored(tmp_path, side, nodes):
    def rows(heights):
        return np.array([(r, z, r * z / 4e6, 0.2 - z * z / 4e6) for r in (0, 200, 400) for z in heights])

    whole = field_of(write(tmp_path, rows=rows({*nodes, *(-z for z in nodes)})))
    assert field_of(write(tmp_path, "# half", rows=rows([side * z for z in nodes]))) == pytest.approx(whole)


@pytest.mark.parametrize(
    ("names", "per_cm"), [("rho_mm z_mm Brho Bz", 10), ("rho z Brho Bz", 10), ("r_m z_m Br Bz", 0.01)]
)
def test_the_trees_of_key4hep_are_read(tmp_path, right, names, per_cm):
    columns = dict(zip(names.split(), (ROWS * [per_cm, per_cm, 1, 1]).T, strict=True)) | {"z_index": R}
    with uproot.recreate(tmp_path / "map.root") as file:
        file.mktree("ntuple", dict.fromkeys(columns, "f8")).extend(columns)
    assert field_of(tmp_path / "map.root") == right


def test_a_tree_in_capitals_of_the_negative_octant_is_read(tmp_path):
    x, y, z = (own.ravel() for own in np.meshgrid(*3 * [[-3000.0, 0]]))
    columns = {"X": x, "Y": y, "Z": z, "Bx": x / 1e5 * (z < 0), "By": y / 1e5 * (z < 0), "Bz": 0 * z + 2}
    with uproot.recreate(tmp_path / "map.root") as file:
        file.mktree("ntuple", dict.fromkeys(columns, "f4")).extend(columns)
    x, y, z = PROBES
    assert field_of(tmp_path / "map.root") == pytest.approx(np.array([-x * z / 3e6, -y * z / 3e6, [2, 2]]))


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        ("", ROWS[:, [0, 1, 3, 2]], "order of its columns"),
        ("r phi z Br Bphi Bz", ROWS[:, [0, 0, 1, 2, 2, 3]], "its columns are r phi z br bphi bz"),
        ("", ROWS * [1, 1, 25, 25], "set field.map_field_unit, even if T is right"),
    ],
)
def test_a_misread_map_is_refused_with_the_cause(tmp_path, header, rows, cause):
    with pytest.raises(TrackerError, match=cause):
        field_of(write(tmp_path, header, rows=rows))


def test_a_strong_map_is_taken_once_its_unit_is_known(tmp_path):
    assert load_config("its2", {"field.map": write(tmp_path, per_tesla=25), "field.map_field_unit": "T"}).field.bz == 5
    assert load_config("its2", {"field.map": write(tmp_path, "r z Br/T Bz/T", per_tesla=25)}).field.bz == 5


def config_file(folder, keys):
    write(folder)
    (folder / "my.toml").write_text(f'extends = "its2"\n[field]\n{keys}')
    return folder / "my.toml"


@pytest.mark.parametrize(
    ("keys", "overrides", "cause"),
    [
        ('map = "map.csv"', {"field.bz": -0.2}, "field.map_scale"),
        ('map = "map.csv"\nbz = 2', {}, "field.map_scale"),
        ("", {"field": {"map": "map.csv", "bz": 0.2}}, "field.map_scale"),
        ('map = "map.csv"', {"field.solenoid": {"radius": 90, "length": 300}}, "keep one"),
        ("", {"field.map_scale": -1}, "there is no field.map"),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused(tmp_path, keys, overrides, cause):
    with pytest.raises(TrackerError, match=cause):
        load_config(config_file(tmp_path, keys), overrides)


def test_a_map_replaces_an_earlier_field_and_can_be_taken_away(tmp_path):
    path = config_file(tmp_path, "bz = 3\nsolenoid = { radius = 90, length = 300 }")
    assert load_config(path, {"field.map": tmp_path / "map.csv"}).field.bz == pytest.approx(0.2)
    path = config_file(tmp_path, 'map = "map.csv"\nmap_scale = -1')
    assert load_config(path).field.bz == pytest.approx(-0.2)
    assert load_config(path, {"field.map": "", "field.bz": 1}).field.bz == 1


def test_what_the_program_wrote_loads_until_its_bz_is_edited(tmp_path):
    config = load_config(config_file(tmp_path, 'map = "map.csv"'))
    written = f'map = "map.csv"\nmap_hash = "{config.field.map_hash}"\nmap_scale = 1.0\nbz = '
    assert load_config(config_file(tmp_path, f"{written}{config.field.bz}")) == config
    assert load_config(tmp_path / "my.toml", {"field.map_scale": -1}).field.bz == -config.field.bz
    with pytest.raises(TrackerError, match=r"field\.map_scale"):
        load_config(config_file(tmp_path, f"{written}-0.2"))
    (tmp_path / "map.csv").unlink()
    assert config_from_builtins(plain(config)) == config


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("bz = 0,2", "'bz = 0,2'; write numbers with a decimal point"),
        ('bz = "0,2"', "decimal point"),
        ("bz = .2", "a digit on each side"),
        ("bz = 2 T", "without units"),
        ("bz = \N{MINUS SIGN}2", "plain hyphen"),
        (r'map = "C:\maps\a.csv"', "backslash"),
        ("map = map.csv", "in quotes"),
    ],
)
def test_a_slip_in_a_config_is_named(tmp_path, line, cause):
    with pytest.raises(TrackerError, match=cause):
        load_config(config_file(tmp_path, line))
