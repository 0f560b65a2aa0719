import json

import laspy
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pcgraph
from pcgraph.errors import InputError
from pcgraph.io import read
from samples import as_options, scan, write_scans

POINTS = [[1.5, -2.25, 3], [4, 5.5, -6.125]]
ROWS = "0.1,40,7,1.5,-2.25,3\n0.2,50,8,4,5.5,-6.125\n"
IN_ORDER, MAPPED = "_,intensity,_,x,y,z", "x=a,y=b,z=c,intensity=i"


def written(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (ROWS, IN_ORDER),
        (ROWS, IN_ORDER.split(",")),
        (ROWS, " _, Intensity, _, X, Y, Z"),
        ("t,i,l,a,b,c\n" + ROWS, IN_ORDER),
        ("Site 3\n\n" + ROWS.replace(",", ";").replace(".", ",").replace("\n", ";\n"), IN_ORDER),
        (ROWS.replace("0.1", "p1").replace("0.2", "p2").replace(",", " "), IN_ORDER),
        (",,0.1,40,7,1.5,-2.25,3\n,,0.2,50,8,4,5.5,-6.125\n", IN_ORDER),
        ("t,i,l,a,b,c\n" + ROWS, MAPPED),
        ("t,i,l,a,b,c\n" + ROWS, {"x": "a", "y": "b", "z": "c", "intensity": "i"}),
        ("Survey\nt,I,l,A (m),B (m),C (m)\n" + ROWS, MAPPED),
        ("x,i,z,a,b,c\n" + ROWS, MAPPED),
        ("t,intensity,l,y,x,z\n" + ROWS, "x=y,y=x"),
    ],
)
def test_columns_in_order_or_mapped(tmp_path, content, columns):
    data = read(written(tmp_path, "a.csv", content), columns=columns)
    assert data.pos.tolist() == POINTS and data.intensity.tolist() == [40, 50]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (ROWS, "x,y,z", "6 columns, but --columns names 3"),
        (ROWS, MAPPED, "no header for --columns to map"),
        ("t,i,l,a,b,cee\n" + ROWS, "x=a,y=b,z=ce", "no column 'ce'.*Did you mean cee?"),
        ("x,y,z,a,b,c\n" + ROWS, IN_ORDER, "header puts x, y and z elsewhere"),
        ("x,y,z,a,b,c\n" + ROWS, "z=y", "from the same column"),
        (ROWS, "x,y,z=c", "names in order"),
        (ROWS, "x,y,z,x,_,_", "twice"),
        (ROWS, "x,y,_,_,_,_", "must name x, y and z"),
    ],
)
def test_columns_that_do_not_fit(tmp_path, content, columns, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path, "a.csv", content), columns=columns)


def test_a_label_after_a_colour_is_not_taken_for_blue(tmp_path):
    rows = "1.5 2.5 3.5 255 0 51 7\n1.25 2.5 3.5 255 0 51 3\n"
    path = written(tmp_path, "a.xyz", rows)
    assert set(read(path).keys()) == {"pos", "path"}
    with pytest.raises(InputError, match=r"no 'color'.*--columns"):
        read(path, features=["color"])
    named = read(path, "x,y,z,r,g,b,label")
    assert named.label.tolist() == [7, 3] and named.color[0].tolist() == pytest.approx([1, 0, 0.2])
    assert read(written(tmp_path, "a.pts", rows)).intensity.tolist() == [255, 255]


def sweep(width, points=1200):
    """In a scanner's order, with an intensity, a ring and more after the coordinates."""
    random, angle = np.random.default_rng(width), np.linspace(0, 6, points)
    pos = np.c_[10 * np.cos(angle), 10 * np.sin(angle), 0 * angle] + random.normal(size=(points, 3))
    rest = random.random((points, width - 3)) * 3.0 ** np.arange(width - 3)
    return np.c_[pos, rest].astype("f4")


@pytest.mark.parametrize("width", [3, 5, 6, 7, 8, 11])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_bin_of_another_width_is_never_scrambled(tmp_path, width, shuffled):
    for columns in (4, width):
        values = (
            np.random.default_rng(0).permutation(sweep(columns)) if shuffled else sweep(columns)
        )
        path = written(tmp_path, "a.bin", values.tobytes())
        assert_allclose(read(path, ["x", "y", "z", *"_" * (columns - 3)]).pos, values[:, :3])
        if columns == 4:
            assert_allclose(read(path).intensity, values[:, 3])
    with pytest.raises(InputError, match=f"seems to have {width} values.*--columns x,y,z"):
        read(path)


def test_real_bins(real_data):
    assert len(read(real_data / "more_formats/nuscenes_sweep.pcd.bin").pos) == 34688
    with pytest.raises(InputError, match="6 values"):
        read(real_data / "more_formats/sunrgbd_000017.bin")
    for path in (real_data / "kitti").rglob("*.bin"):
        assert len(read(path).pos) == path.stat().st_size // 16


def with_heat(tmp_path, kind, pos, heat):
    path = tmp_path / f"a.{kind}"
    rows = "".join(f"{x} {y} {z} {h}\n" for (x, y, z), h in zip(pos, heat, strict=True))
    if kind == "las":
        cloud = laspy.create(point_format=6)
        cloud.add_extra_dim(laspy.ExtraBytesParams("Heat", "f8"))
        cloud.header.scales = [0.001] * 3
        (cloud.x, cloud.y, cloud.z), cloud.Heat, cloud.return_number = pos.T, heat, [1, 2]
        cloud.write(path)
    elif kind == "npz":
        np.savez(path, points=pos, heat=heat)
    else:
        properties = "".join(f"property double {name}\n" for name in ("x", "y", "z", "heat"))
        fields = "FIELDS x y z heat\nSIZE 8 8 8 8\nTYPE F F F F\nCOUNT 1 1 1 1\n"
        header = {
            "csv": "x y z Heat(K)\n",
            "ply": f"ply\nformat ascii 1.0\nelement vertex 2\n{properties}end_header\n",
            "pcd": f"{fields}WIDTH 2\nHEIGHT 1\nPOINTS 2\nDATA ascii\n",
        }
        path.write_text(header[kind] + rows)
    return path


@pytest.mark.parametrize("kind", ["csv", "ply", "pcd", "las", "npz"])
def test_any_named_column_is_a_feature(tmp_path, kind):
    path = with_heat(tmp_path, kind, np.array(POINTS), [290.5, 3e8 + 0.25])
    data = read(path, features=["heat"])
    assert data.heat.tolist() == [290.5, 3e8 + 0.25] and data.pos.tolist() == POINTS
    with pytest.raises(InputError, match=r"no 'heet' to use as a feature.*(?i:heat)"):
        read(path, features=["heet"])
    if kind == "las":
        assert read(path, features=["return_number"]).return_number.tolist() == [1, 2]


@pytest.mark.parametrize("columns", ["_,heat,z,y,x", "x=e,y=n,z=h,heat=t"])
def test_a_run_remembers_its_columns(cli, tmp_path, columns):
    for path in write_scans(tmp_path / "data").rglob("*.xyz"):
        pos = np.loadtxt(path)
        table = np.c_[np.arange(len(pos)), 300 + pos[:, 2], pos[:, ::-1]]
        np.savetxt(path, table, header="id t h n e" if "=" in columns else "", comments="")
    assert "--columns" in cli("train", "--data=data", status=1)
    cli("train", *as_options(data="data", columns=columns, features="heat", out="run"))
    assert pcgraph.load("run").run.record.feature_mean == pytest.approx([300], abs=0.2)

    pos = scan("pole", 200, 24)
    np.savetxt("own.csv", np.c_[pos, 300 + pos[:, 2]], header="x y z heat", comments="")
    np.save("bare.npy", np.c_[300 + pos[:, 2], pos])
    found = json.loads(cli("predict", "run", "data/pole/0.xyz", "own.csv", "--json"))
    found += json.loads(cli("predict", "run", "bare.npy", "--columns=heat,x,y,z", "--json"))
    assert [row["probability"] for row in found] == pytest.approx([found[0]["probability"]] * 3)
    assert "Test accuracy" in cli("eval", "run", "--data=data")
    cli("show", "data/pole/0.xyz", "--run=run")
    cli("show", "data", f"--columns={columns}")
    assert "--columns" in cli(
        "train", "--init=run", "--data=data", "--columns=x,y,z,heat", status=1
    )
    cli("train", "--init=run", "--data=data", "--epochs=1", "--out=tuned")
    assert (
        pcgraph.load("tuned").run.record.feature_std == pcgraph.load("run").run.record.feature_std
    )
