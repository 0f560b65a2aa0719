import csv
import io
import struct

import laspy
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from pcgraph.errors import InputError
from pcgraph.io import formats, list_folder, read
from samples import CUBE, QUADS, off_text


def read_as(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read(tmp_path / name)


def area(data):
    a, b, c = data.pos[data.face]
    return float((b - a).cross(c - a, dim=1).norm(dim=1).sum() / 2)


def saved(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def ply(kind, vertices=8, faces=7):
    header = (
        f"ply\nformat {kind} 1.0\nelement vertex {vertices}\nproperty double x\nproperty double y\n"
        f"property double z\nproperty uchar red\nproperty uchar green\nproperty uchar blue\n"
        f"element face {faces}\nproperty list uchar int "
        "vertex_indices\nproperty float q\nend_header\n"
    )
    polygons, order = [[0, 1, 3], [0, 3, 2], *QUADS[1:]], ">" if "big" in kind else "<"
    if kind == "ascii":
        rows = [[*v, 255, 0, 51] for v in CUBE] + [[len(p), *p, 0.5] for p in polygons]
        return (header + "\n".join(" ".join(map(str, row)) for row in rows)).encode()
    body = [struct.pack(f"{order}3d3B", *v, 255, 0, 51) for v in CUBE]
    body += [struct.pack(f"{order}B{len(p)}if", len(p), *p, 0.5) for p in polygons]
    return header.encode() + b"".join(body)


def pcd(data, body, points=3):
    return (
        f"# .PCD v0.7\nVERSION 0.7\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F U\nCOUNT 1 1 1 1\n"
        f"WIDTH {points}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {points}\nDATA {data}\n"
    ).encode() + body


def las(compress):
    cloud = laspy.create(point_format=2)
    cloud.header.offsets, cloud.header.scales = [665000, 5648000, 0], [0.01] * 3
    cloud.x, cloud.y, cloud.z = np.array(
        [[665187.52, 665188.0], [5648349.89, 5648350.0], [1.0, 2.0]]
    )
    cloud.intensity = [7, 9]
    return saved(cloud.write, do_compress=compress)


def mesh(kind):
    exported = trimesh.creation.box().export(file_type=kind)
    return exported.encode() if isinstance(exported, str) else exported


def test_every_real_file(real_data):
    folder = real_data / "formats"
    rows = list(csv.DictReader((folder / "expected.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) > 50
    for row in rows:
        binary_off = (folder / row["file"]).read_bytes().startswith(b"OFF BINARY")
        if row["kind"] == "refuse" or binary_off:
            cause = "Binary OFF" if binary_off else "x, y and z"
            with pytest.raises(InputError, match=f"{row['file']}.*{cause}"):
                read(folder / row["file"])
            continue
        data = read(folder / row["file"])
        assert ("face" in data) == (row["kind"] == "mesh"), row["file"]
        assert not row["points"] or len(data.pos) == int(row["points"]), row["file"]
        box = [np.array(row[key].split(), float) for key in ("min_xyz", "max_xyz")]
        assert_allclose(
            np.stack(data.pos.aminmax(dim=0)), box, rtol=1e-6, atol=1e-7, err_msg=row["file"]
        )


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("OFF\n", "OFF"),
        lambda text: text.replace("\n", " # note\n\n"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff# title\n" + text.rstrip("\n"),
    ],
)
def test_off_as_it_is_found(tmp_path, change):
    data = read_as(tmp_path, "cube.OFF", change(off_text()))
    assert_allclose(data.pos, CUBE)
    assert area(data) == pytest.approx(6)


def test_five_sided_faces(tmp_path):
    house = [[0, 0, 0], [2, 0, 0], [2, 1, 0], [1, 2, 0], [0, 1, 0]]
    assert area(read_as(tmp_path, "house.off", off_text(house, [range(5)]))) == pytest.approx(3)


@pytest.mark.parametrize("kind", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_with_faces_of_mixed_size(tmp_path, kind):
    data = read_as(tmp_path, "cube.ply", ply(kind))
    assert_allclose(data.pos, CUBE)
    assert_allclose(data.color, [[1, 0, 0.2]] * 8)
    assert area(data) == pytest.approx(6)


@pytest.mark.parametrize("kind", ["obj", "stl", "stl_ascii", "glb"])
def test_meshes(tmp_path, kind):
    assert area(read_as(tmp_path, f"box.{kind[:3]}", mesh(kind))) == pytest.approx(6)


def test_obj_with_relative_indices_and_indents(tmp_path):
    corners = "".join(f"  v\t{xy} {{z}} 255 0 51\n" for xy in ("0 0", "1 0", "0 1"))
    part = corners + "vn 0 0 1\nf -3//-1 -2//-1 -1//-1\n"
    data = read_as(tmp_path, "two.obj", part.format(z=0) + part.format(z=1))
    assert (
        data.face.T.tolist() == [[0, 1, 2], [3, 4, 5]] and data.normal.tolist() == [[0, 0, 1]] * 6
    )
    assert_allclose(data.color, [[1, 0, 0.2]] * 6)


def test_missing_returns_are_dropped(tmp_path):
    rows = [(1, 2, 3, 0xFF0033), (np.nan, np.nan, np.nan, 0), (4, 5, 6, 0xFF0033)]
    text = "".join(" ".join(map(str, row)) + " \n" for row in rows).encode()
    for content in (
        pcd("ascii", text),
        pcd("binary", b"".join(struct.pack("<3fI", *r) for r in rows)),
    ):
        data = read_as(tmp_path, "scan.pcd", content)
        assert data.pos.tolist() == [[1, 2, 3], [4, 5, 6]]
        assert_allclose(data.color, [[1, 0, 0.2]] * 2)


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_map_coordinates_keep_their_digits(tmp_path, suffix):
    data = read_as(tmp_path, f"map.{suffix}", las(suffix == "laz"))
    assert_allclose(data.pos[0], [665187.52, 5648349.89, 1], rtol=0, atol=1e-6)
    assert data.intensity.tolist() == [7, 9]


def test_arrays(tmp_path):
    normals = np.tile([0.0, 0.6, -0.8], (8, 1))
    assert_allclose(
        read_as(tmp_path, "a.npy", saved(np.save, np.c_[CUBE, normals])).normal, normals
    )
    assert_allclose(read_as(tmp_path, "a.npy", saved(np.save, np.asfortranarray(CUBE))).pos, CUBE)
    data = read_as(
        tmp_path, "a.npz", saved(np.savez, vertices=CUBE, faces=[[0, 1, 3]], normals=normals)
    )
    assert area(data) == 0.5 and data.normal.shape == (8, 3)
    data = read_as(tmp_path, "a.bin", np.c_[CUBE, np.arange(8)].astype("f4").tobytes())
    assert data.intensity.tolist() == list(range(8))


REFUSED = {
    "empty.ply": (b"", "empty"),
    "flat.off": (off_text([[0, 0, 0], [1, 1, 1], [2, 2, 2]], [[0, 1, 2]]), "no area"),
    "index.off": (off_text(CUBE, [[0, 1, 8]]), "outside 0 to 7"),
    "cut.off": (off_text()[:-25], "cut off"),
    "claims.off": ("OFF\n99999999999 0 0\n0 0 0\n", "claims"),
    "binary.off": (b"OFF BINARY\n\0\0", "Binary OFF"),
    "cut.ply": (ply("binary_little_endian")[:-9], "cut off"),
    "cut text.ply": (ply("ascii")[:-9], "cut off"),
    "claims.ply": (ply("binary_big_endian", vertices=10**12), "claims"),
    "wider.ply": (ply("ascii") + b" 1 2 3", "more than its header"),
    "cut.obj": ("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2", "cut off"),
    "cut.stl": (mesh("stl")[:-30], "cut off"),
    "cut text.stl": (mesh("stl_ascii")[:-200], "cut off"),
    "cut.glb": (mesh("glb")[:-30], "cut off"),
    "claims.pcd": (pcd("binary", bytes(48), points=10**8), "claims"),
    "claims packed.pcd": (
        pcd("binary_compressed", struct.pack("<II", 4, 16 * 10**8) + bytes(4), 10**8),
        "claims",
    ),
    "cut.las": (las(False)[:-10], "cut off"),
    "cut.laz": (las(True)[:-40], "cut off"),
    "cut.bin": (bytes(20), "cut off"),
    "cut.npy": (saved(np.save, CUBE)[:-8], "cut off"),
    "two.npy": (saved(np.save, CUBE[:, :2]), r"\[8, 2\]"),
    "pickle.npy": (saved(np.save, np.array([{}], object)), "pickled"),
    "pickle.npz": (saved(np.savez, pos=np.array([{}], object)), "pickled"),
    "nan.xyz": ("nan nan nan\n", "finite"),
    "picture.png": (b"\x89PNG", "suffix"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_error_names_the_file_and_the_cause(tmp_path, name):
    content, cause = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_as(tmp_path, name, content)


def test_a_file_past_the_limit_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        read_as(tmp_path, "cube.off", off_text())


def test_stray_files_are_not_found(tmp_path):
    for name in ("b/2.PLY", "a/1.off", "a/._1.off", "a/README.txt", "a/x.jpg", "__MACOSX/a/1.off"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list_folder(tmp_path) == (["a/1.off", "b/2.PLY"], {"README.txt": 1, ".jpg": 1})
