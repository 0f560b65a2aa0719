import gzip
import json
from contextlib import suppress

import laspy
import numpy as np
import pytest
import torch

import pcgraph
from pcgraph import io
from pcgraph.errors import InputError
from pcgraph.io.columns import Columns
from pcgraph.io.formats import read_cloud
from pcgraph.io.labels import read_labelled
from pcgraph.io.writing import Labels, write_labelled
from scenes import village, write_las


@pytest.mark.parametrize(("suffix", "point_format"), [(".las", 1), (".laz", 3), (".laz", 7)])
def test_las_keeps_its_header_and_every_field(cli, village_run, tmp_path, suffix, point_format):
    pos, codes = village(9)
    source = write_las(tmp_path / f"in/north/tile{suffix}", pos, codes, point_format)
    (report,) = json.loads(cli("predict", village_run.path, "in", "--out", "out", "--json"))
    before, after = laspy.read(source), laspy.read(tmp_path / f"out/north/tile{suffix}")
    assert all(
        np.array_equal(before[name], after[name]) for name in before.point_format.dimension_names
    )
    for name in (
        "version",
        "scales",
        "offsets",
        "mins",
        "maxs",
        "creation_date",
        "are_points_compressed",
    ):
        assert np.all(getattr(before.header, name) == getattr(after.header, name))
    assert after.vlrs[0].record_data == b"payload"
    found = pcgraph.load(village_run.path, "cpu").predict(source)
    assert np.array_equal(after["PredictedClassification"], found.labels)
    assert np.array_equal(after["confidence"], found.confidence)
    assert (found.labels == codes).mean() > 0.95 and report["classes"] == found.counts


def test_nothing_is_overwritten(cli, village_run, tmp_path):
    first, _ = (write_las(tmp_path / folder / "tile.las", *village(9)) for folder in "ab")
    before = first.read_bytes()
    assert "never overwritten" in cli("predict", village_run.path, first, "--out", "a", status=1)
    assert "both" in cli("predict", village_run.path, "a", "b", "--out", "c", status=1)
    assert first.read_bytes() == before and not (tmp_path / "c").exists()


def test_a_bad_file_stops_no_other(cli, village_run, tmp_path):
    write_las(tmp_path / "in/good.las", *village(9))
    (tmp_path / "in/bad.las").write_bytes(b"LASF")
    assert "bad.las" in cli("predict", village_run.path, "in", "--out", "out", status=1)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["good.las"]


def relabelled(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    labels = Labels(np.array([2, 6]), np.array([0.5, 0.25]), Columns())
    write_labelled(tmp_path / name, tmp_path / f"new-{name}", labels)
    return (tmp_path / f"new-{name}").read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_table_keeps_its_text(tmp_path, encoding):
    text = "Relevé à côté\r\nX;Y;Z;label\r\n1,50;2;3;007\r\n\r\n# note\r\n4;5;6,25\r\n"
    expected = (
        "Relevé à côté\r\nX;Y;Z;label;predicted_label;confidence\r\n1,50;2;3;007;2;0,500\r\n"
        "\r\n# note\r\n4;5;6,25;;6;0,250\r\n"
    )
    assert relabelled(tmp_path, "a.csv", text.encode(encoding)) == expected.encode(encoding)


def test_gzip_stays_gzip_and_a_bin_gets_a_sidecar(tmp_path):
    packed = relabelled(tmp_path, "a.xyz.gz", gzip.compress(b"1 2 3\n4 5 6"))
    assert gzip.decompress(packed) == b"1 2 3 2 0.500\n4 5 6 6 0.250"
    frame = np.arange(8, dtype=np.float32).tobytes()
    assert relabelled(tmp_path, "a.bin", frame) == frame
    assert read_labelled(tmp_path / "new-a.bin", Columns()).y.tolist() == [2, 6]


def test_every_real_file_comes_back_whole_with_its_labels(real_data, tmp_path):
    paths = [
        real_data / f / n
        for f in ("formats", "more_formats")
        for n in io.list_folder(real_data / f).names
    ]
    checked = 0
    for path in paths:
        before = None
        with suppress(InputError):
            before = io.read(path)
        if before is None or path.suffix == ".gltf":
            continue
        cloud, out = read_cloud(path, Columns()), tmp_path / path.name
        codes = np.arange(len(cloud.pos)) % 7
        write_labelled(path, out, Labels(codes, codes / 8, Columns()))
        if cloud.unnamed and not out.with_name(f"{out.name}.labels").exists():
            names = ["x", "y", "z", *["_"] * (cloud.unnamed - 3), "label", "_"]
            after = (
                read_labelled(out, Columns(order=tuple(names)))
                if path.suffix not in (".npz", ".h5")
                else read_labelled(out, Columns())
            )
        else:
            whole = io.read(out)
            for key in set(before.keys()) - {"path"}:
                torch.testing.assert_close(
                    whole[key], before[key], rtol=0, atol=0, equal_nan=True, msg=path.name
                )
            added = [n for n in read_cloud(out, Columns()).headings if n not in cloud.headings]
            after = read_labelled(out, Columns(), next(iter(added), None))
        assert torch.equal(after.pos, before.pos), path.name
        assert after.y.tolist() == codes[np.isfinite(cloud.pos).all(1)].tolist(), path.name
        checked += 1
    assert checked > 50
