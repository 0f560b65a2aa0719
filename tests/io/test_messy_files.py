"""Files as scanners, exporters and failed copies leave them."""

import base64
import csv
import gzip
import json
import struct

import h5py
import laspy
import numpy as np
import pytest
import torch
import trimesh
from numpy.testing import assert_allclose

from pcgraph.errors import InputError
from pcgraph.io import limits, list_folder, read, table
from pcgraph.transforms import Preparation
from samples import CUBE, QUADS, off_text

POINTS = np.array([[1.5, -2.25, 3], [4, 5.5, -6.125]])
ROWS = "1.5 -2.25 3\n4 5.5 -6.125\n"
U = [[0, 0], [6, 0], [6, 6], [4, 6], [4, 2], [2, 2], [2, 6], [0, 6]]


def read_as(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read(tmp_path / name, **options)


def vector_areas(data):
    a, b, c = data.pos[data.face]
    return (b - a).cross(c - a, dim=1) / 2


def ply(properties, rows, more=""):
    lines = "".join(f"property float {name}\n" for name in properties.split())
    count = rows.count("\n") - bool(more)
    return f"ply\nformat ascii 1.0\nelement vertex {count}\n{lines}{more}end_header\n{rows}"


def pcd(rows, fields="x y z", count="COUNT 1 1 1\n", width=2):
    sizes, types = (" ".join(kind * len(fields.split())) for kind in "4F")
    header = f"FIELDS {fields}\nSIZE {sizes}\nTYPE {types}\n{count}WIDTH {width}\nHEIGHT 1\n"
    return f"{header}POINTS 2\nDATA ascii\n{rows}"


def gltf(uri=None, primitive=(), **accessor):
    """One triangle, of area 2."""
    corners = np.array([[0, 0, 0], [2, 0, 0], [0, 2, 0]], "f4").tobytes()
    uri = uri or f"data:application/octet-stream;base64,{base64.b64encode(corners).decode()}"
    position = {"bufferView": 0, "componentType": 5126, "count": 3, "type": "VEC3"}
    header = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, **dict(primitive)}]}],
        "accessors": [position | accessor],
        "bufferViews": [{"buffer": 0, "byteLength": 36}],
        "buffers": [{"uri": uri, "byteLength": 36}],
    }
    return json.dumps(header), corners


def test_every_further_real_file(real_data):
    folder = real_data / "more_formats"
    refused = {"loaders_Cesium_Air.glb": r"glTF 1\.0", "sunrgbd_000017.bin": "--columns"}
    for row in csv.DictReader((folder / "expected.tsv").read_text().splitlines(), delimiter="\t"):
        name = row["file"]
        try:
            data = read(folder / name)
        except InputError as error:
            if "extra: pip install" not in str(error):
                assert "refuse" in row["kind"] and error.args[0].startswith(str(folder / name))
                with pytest.raises(InputError, match=refused.get(name)):
                    raise
            continue
        assert row["kind"].split()[0] == ("mesh" if "face" in data else "cloud"), name
        assert not row["points"] or len(data.pos) == int(row["points"]), name
        if row["min_xyz"]:
            box = [np.array(row[key].split(), float) for key in ("min_xyz", "max_xyz")]
            assert_allclose(np.stack(data.pos.aminmax(dim=0)), box, 1e-6, 1e-6, err_msg=name)

    wall = vector_areas(read(folder / "trimesh_wallhole.obj"))
    assert wall.norm(dim=1).sum() == pytest.approx(721.42, abs=0.01)
    splats = read(folder / "loaders_train-1000.ply")
    harmonic = read(folder / "loaders_train-1000.ply", features=["f_dc_0"]).f_dc_0
    assert_allclose(splats.color[:, 0], (0.5 + 0.2821 * harmonic).clamp(0, 1), atol=1e-4)
    assert "normal" not in splats
    tile = Preparation(2000, "center")(read(folder / "pdal_autzen-dd.las"), "z").values
    assert_allclose(np.ptp(tile, axis=0), [1000, 54.8, 1390], rtol=0.01)


@pytest.mark.parametrize(
    ("name", "content"),
    {
        "a.asc": ROWS,
        "a.xyz.gz": gzip.compress(ROWS.encode()),
        "a.PLY.GZ": gzip.compress(ply("x y z", ROWS).encode()),
        "comments.xyz": "# a note\n" * 250 + ROWS,
        "spaces.xyz": ROWS.replace(" 3", " " * 30_000 + "3"),
        "commas.ply": ply("x y z", ROWS.replace(".", ",")),
        "windows.ply": ply("x y z", ROWS + "-1.#IND 1.#QNAN0 -1.#INF00\n"),
        "no count.pcd": pcd(ROWS, count=""),
        "padding.pcd": pcd(ROWS, "x y _ z", "COUNT 1 1 0 1\n"),
    }.items(),
    ids=lambda value: value if len(value) < 15 and isinstance(value, str) else "",
)
def test_the_same_points(tmp_path, name, content):
    assert_allclose(read_as(tmp_path, name, content).pos, POINTS)


REFUSED = {
    "pointer.ply": ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n", "Git LFS"),
    "zeros.xyz": (bytes(500), "only zeros"),
    "brackets.xyz": ("[1.5, 2, 3]\n[4, 5, 6]\n", "three numbers"),
    "fortran.xyz": ("1.5D+00 2.0D+00 3.0D+00\n", "three numbers"),
    "two on a line.xyz": (ROWS + "1 2 3 4 5 6\n", "Line 3 has 6 values"),
    "total.csv": ("id,x,y,z\na,1.5,2,3\nb,4,5,6\nTotal,5.5,7,9\n", "Line 4 sums up"),
    "sum.csv": ("1.5,2,3\n" * 4 + "6,8,12\n", "Line 5 sums up"),
    "grid.asc": ("ncols 3\nnrows 1\n1 2 3\n", "ESRI"),
    "degrees.csv": ("x,y,z\n-123.0749,44.05,123.9\n-123.0625,44.06,178.7\n", "degrees"),
    "few faces.off": (off_text().replace("8 6 0", "8 4 0"), "4 faces, but it holds more"),
    "bad.off": (off_text().replace("\n0.0 1.0 1.0", "\n0.0 1.0 1.O"), "Line 6"),
    "wide.pcd": (pcd(ROWS, width=3), "2 points, but also 3 by 1"),
    "bright.ply": (ply("x y z red green blue", "1 2 3 0.5 1.5 0\n"), "colours run from 0 to 1.5"),
    "cut.stl": (
        (trimesh.creation.box().export(file_type="stl_ascii") + "solid b\nfacet"),
        "cut off",
    ),
    "fan.gltf": (gltf(primitive={"mode": 6})[0], "fan"),
    "sparse.gltf": (gltf(sparse={})[0], "sparse accessor"),
    "quantised.gltf": (gltf(normalized=True)[0], "normalised integers"),
    "outside.gltf": (gltf("../secret.bin")[0], "outside its folder"),
    "old.glb": (struct.pack("<4sIII", b"glTF", 1, 16, 0), r"glTF 1\.0"),
    "cut.xyz.gz": (gzip.compress(ROWS.encode())[:-6], "cut off"),
    "cut.ptx": ("2\n1\n" + "0 0 0\n" * 4 + "0 0 0 0\n" * 4 + "1 2 3 0.5\n", "cut off"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_error_names_the_file_and_the_cause(tmp_path, name):
    content, cause = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_as(tmp_path, name, content)


def test_a_colour_that_is_not_asked_for_cannot_be_at_fault(tmp_path):
    assert len(read_as(tmp_path, "a.ply", REFUSED["bright.ply"][0], features=[]).pos) == 1


def test_a_gzip_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RATIO", 2)
    with pytest.raises(InputError, match="unpacks to more than"):
        read_as(tmp_path, "a.xyz.gz", gzip.compress(b" " * (1 << 26) + b"1", 1))


def test_a_panic_in_a_library_is_that_files_error(tmp_path, monkeypatch):
    def panic(*_, **__):
        raise type("PanicException", (BaseException,), {})("index out of range")

    monkeypatch.setattr(laspy, "open", panic)
    with pytest.raises(InputError, match=r"a\.laz: .*index out of range"):
        read_as(tmp_path, "a.laz", b"LASF" + bytes(300))


@pytest.mark.parametrize("start", range(8))
@pytest.mark.parametrize("turn", [1, -1])
def test_a_concave_polygon_keeps_its_area_and_its_side(tmp_path, start, turn):
    corners = np.roll(np.arange(8), start)[::turn]
    areas = vector_areas(read_as(tmp_path, "u.off", off_text(np.insert(U, 1, 7, 1), [corners])))
    assert areas.norm(dim=1).sum() == pytest.approx(28)
    assert areas.sum(0).tolist() == pytest.approx([0, -28 * turn, 0])


def test_triangle_strips(tmp_path):
    rows = "".join(f"{x} {y} 0\n" for x in range(3) for y in range(2)) + "9 0 2 1 3 -1 2 4 3 5\n"
    strips = "element tristrips 1\nproperty list int int vertex_indices\n"
    areas = vector_areas(read_as(tmp_path, "a.ply", ply("x y z", rows, strips)))
    assert areas.tolist() == [[0, 0, 0.5]] * 4


def test_a_pcds_colour_as_a_float_or_as_its_bits(tmp_path):
    for text in ("4.2108e+06", str(0x8080E0)):
        rows = ROWS.replace("\n", f" {text}\n")
        data = read_as(tmp_path, "a.pcd", pcd(rows, "x y z rgb", "COUNT 1 1 1 1\n"))
        assert (255 * data.color).round().tolist() == [[128, 128, 224]] * 2


def test_formats_whose_suffix_names_their_columns(tmp_path):
    rows = ROWS.replace("\n", " 0 0 1\n")
    assert read_as(tmp_path, "a.xyzrgb", rows).color.tolist() == [[0, 0, 1]] * 2
    for name, text in (("a.xyzn", rows), ("a.pwn", rows), ("old.pwn", f"2\n{ROWS}0 0 1\n0 0 1\n")):
        data = read_as(tmp_path, name, text)
        assert data.normal.tolist() == [[0, 0, 1]] * 2 and data.pos.tolist() == POINTS.tolist()


def test_ptx_scans_are_posed_and_lose_their_missing_returns(tmp_path):
    def scan(pose):
        rows = "1 0 0 0.5 255 0 0\n0 0 0 0.5\n"
        return "2\n1\n" + "0 0 0\n" * 4 + "".join(f"{row}\n" for row in pose.split(",")) + rows

    still, turned = "1 0 0 0,0 1 0 0,0 0 1 0,0 0 0 1", "0 1 0 0,-1 0 0 0,0 0 1 0,10 20 30 1"
    data = read_as(tmp_path, "a.ptx", scan(still) + scan(turned))
    assert data.pos.tolist() == [[1, 0, 0], [10, 21, 30]] and data.color.tolist() == [[1, 0, 0]] * 2


def test_gltf_with_its_buffer_inside_or_beside(tmp_path):
    text, buffer = gltf("my%20mesh.bin")
    (tmp_path / "my mesh.bin").write_bytes(buffer)
    for name, content in (("a.gltf", gltf()[0]), ("b.gltf", text)):
        assert vector_areas(read_as(tmp_path, name, content)).tolist() == [[0, 0, 2]]
    assert list_folder(tmp_path) == (["a.gltf", "b.gltf"], {})


def test_a_scan_beside_its_cameras_mesh_is_the_scan(tmp_path):
    scene = trimesh.Scene(
        [trimesh.PointCloud(np.random.rand(100, 3)), trimesh.Trimesh(CUBE, QUADS)]
    )
    data = read_as(tmp_path, "a.glb", scene.export(file_type="glb"))
    assert len(data.pos) == 100 and "face" not in data


def test_hdf5(tmp_path):
    with h5py.File(tmp_path / "one.h5", "w") as file:
        file["Points"], file["intensity"], file["note"] = POINTS, [7, 9], "scanned in May"
    data = read(tmp_path / "one.h5")
    assert data.pos.tolist() == POINTS.tolist() and data.intensity.tolist() == [7, 9]
    with h5py.File(tmp_path / "many.h5", "w") as file:
        file["data"] = np.ones((5, 20, 3))
    with pytest.raises(InputError, match="holds 5 clouds"):
        read(tmp_path / "many.h5")


@pytest.mark.parametrize("kind", ["parquet", "feather"])
def test_arrow(tmp_path, kind):
    pa, module = (pytest.importorskip(name) for name in ("pyarrow", f"pyarrow.{kind}"))
    write = module.write_table if kind == "parquet" else module.write_feather
    write(
        pa.table({"name": ["a", "b"], **dict(zip("ENH", POINTS.T, strict=True))}),
        tmp_path / f"a.{kind}",
    )
    assert read(tmp_path / f"a.{kind}", "x=E,y=N,z=H").pos.tolist() == POINTS.tolist()
    with pytest.raises(InputError, match="numbers in the column 'name'"):
        read(tmp_path / f"a.{kind}", "x=name,y=N,z=H")


def test_e57(tmp_path):
    pye57 = pytest.importorskip("pye57")
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        columns = {
            f"cartesian{axis}": values.copy() for axis, values in zip("XYZ", POINTS.T, strict=True)
        }
        file.write_scan_raw(columns, rotation=np.eye(4)[0], translation=np.array([0.0, 0, 10]))
    assert_allclose(read(tmp_path / "a.e57").pos, POINTS + np.array([0, 0, 10]))
    with pytest.raises(InputError, match="damaged"):
        read_as(tmp_path, "bad.e57", "nonsense")
    assert (tmp_path / "bad.e57").exists()


def test_a_las_in_degrees_is_prepared_in_metres(tmp_path):
    cloud = laspy.create(point_format=2)
    cloud.header.scales = [1e-7, 1e-7, 0.01]
    metres = CUBE * [20, 10, 30]
    cloud.x, cloud.y, cloud.z = (metres / [55_597, 111_195, 1] + [10, 60, 100]).T
    cloud.write(tmp_path / "a.las")
    data = read(tmp_path / "a.las")
    values, rows, transform, *_ = Preparation(8, "center")(data, "z")
    assert_allclose(np.ptp(values, axis=0), [20, 30, 10], atol=0.02)
    assert_allclose(
        data.pos[rows].numpy() @ transform[:3, :3].T + transform[:3, 3], values, atol=1e-4
    )


def test_a_long_table_is_read_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_ROWS_PER_BLOCK", 500)
    pos = torch.randn(4000, 3).double().numpy().round(6) * 100
    np.savetxt(tmp_path / "a.xyz", pos, "%.4f")
    assert_allclose(read(tmp_path / "a.xyz").pos, pos, atol=1e-4)
    with pytest.raises(InputError, match=r"Line 700: the comma in '1,5'"):
        read_as(tmp_path, "b.txt", "1.5\t2\t3\n" * 699 + "1,5\t2\t3\n")
