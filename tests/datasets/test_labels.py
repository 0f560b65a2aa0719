import shutil

import pytest

import pcgraph
from pcgraph import datasets
from pcgraph.errors import InputError
from pcgraph.runs.folder import Run
from samples import EXTENTS, as_options, rescored, splits_of, tiny, write_scans

ROWS = [(f"{name[0]}{number}.xyz", name) for name in EXTENTS for number in range(5)]


@pytest.fixture
def folder(tmp_path):
    return write_scans(tmp_path / "data", "day 1/{name[0]}{number}.xyz", count=5)


def table(folder, text, encoding="utf-8"):
    (folder / "table.csv").write_bytes(text.encode(encoding))
    return folder / "table.csv"


def lines(pattern, rows=ROWS):
    return "".join(pattern.format(*row, stem=row[0][:-4]) for row in rows)


SAME = {
    "plain": "file,label\n" + lines("day 1/{},{}\n"),
    "names alone": "file,label\n" + lines("{},{}\n"),
    "no suffix": "file,label\n" + lines("{stem},{1}\n"),
    "Windows": "\ufeffFile;Label\r\n" + lines("C:\\scans\\Day 1\\{};{}\r\n"),
    "reordered": "id\tClass \tnotes\tFile name\n" + lines("1\t {1} \ta, b\t./day 1/{0}\n"),
    "title and gaps": "Each file and label,,\n,,\nfile,label,\n" + lines("{},{},\n,,\n"),
    "quoted": '"","file","label","note"\n' + lines('"1","{}","{}","two\nlines"\n'),
    "spaces": "file label\n" + lines("{}   {}\n"),
    "a row twice": "file,label\n" + lines("{},{}\n", [*ROWS, ROWS[0]]),
    "reversed": "sep=;\nfile;label\n" + lines("{};{}\n", ROWS[::-1]),
}


@pytest.mark.parametrize("name", SAME)
def test_as_spreadsheets_save_it(folder, name):
    splits = splits_of(folder, labels=table(folder, SAME[name]))
    found = [
        pair
        for part in (splits.train, splits.test)
        for pair in zip(part.names, part.y, strict=True)
    ]
    expected = [(f"day 1/{file}", list(EXTENTS).index(label)) for file, label in ROWS]
    assert sorted(found) == expected and splits.test.y.tolist() == [0, 1, 2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_labels_keep_their_letters(folder, encoding):
    labels = table(folder, SAME["plain"].replace("ball", "Kügelchen"), encoding)
    assert datasets.load(folder, labels=labels).classes == ["Kügelchen", "floor", "pole"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("b1.xyz", "b9.xyz"), "line 3: there is no cloud or mesh day 1/b9.xyz"),
        (("b1.xyz,ball", "b1.xyz,"), "line 3: day 1/b1.xyz has no label"),
        (("b1.xyz,ball", "b1.xyz,#N/A"), "line 3: day 1/b1.xyz has no label"),
        (("b1.xyz,ball", "b1.xyz,Ball"), "Line 2 has the label 'ball', and line 3 has 'Ball'"),
        (("b1.xyz,ball", "b0.xyz,pole"), "line 3: an earlier row differs on day 1/b0.xyz"),
        (("b1.xyz,ball", "b1.xyz,ball, red"), "Line 3 has 3 values under 2"),
        (("file,label", "scan,kind"), "columns file and label, got 'scan,kind'"),
    ],
)
def test_what_is_wrong_is_named(folder, change, message):
    with pytest.raises(InputError, match=message):
        datasets.load(folder, labels=table(folder, SAME["plain"].replace(*change)))


def test_a_name_that_two_files_have_is_refused(folder):
    shutil.copytree(folder / "day 1", folder / "day 2")
    with pytest.raises(InputError, match=r"b0\.xyz could be any of day 1/b0\.xyz, day 2/b0\.xyz"):
        datasets.load(folder, labels=table(folder, SAME["names alone"]))


def test_whatever_is_left_out_is_named(folder, cli):
    labels = table(folder, SAME["plain"].replace("b1.xyz", "b9.xyz"))
    printed = cli("train", *as_options(labels=labels, out="run"), "--skip-bad")
    assert "Skipped table.csv, line 3" in printed
    assert "with no label in the table: day 1/b1.xyz\n" in printed
    assert rescored("run") == Run("run").metrics["test"]


def test_splits_and_groups(folder):
    splits = ["Train", "train", "train", "validation", "test"] * 3
    rows = [(*row, split) for row, split in zip(ROWS, splits, strict=True)]
    given = splits_of(
        folder, val=0.5, labels=table(folder, "file,label,split\n" + lines("{},{},{}\n", rows))
    )
    assert [name[-5] for name in given.val.names + given.test.names] == list("333444")

    labels = table(folder, "file,label,group\n" + lines("{0},{1},site {0[1]}\n"))
    for options in ({}, {"folds": 5, "fold": 1}):
        own = splits_of(folder, labels=labels, val=0.25, **options)
        sites = [{name[-5] for name in part.names} for part in (own.fit, own.val, own.test)]
        assert list(map(len, sites)) == [3, 1, 1] and len(set.union(*sites)) == 5


def test_an_archive_and_a_changed_label(folder, tmp_path):
    labels = table(tmp_path, SAME["plain"])
    archive = shutil.make_archive(tmp_path / "zipped", "zip", tmp_path, "data")
    run = pcgraph.train(tiny(data=archive, labels=labels), tmp_path / "run")
    assert rescored(run, data=str(folder), labels=str(labels)) == run.metrics["test"]
    table(tmp_path, SAME["plain"].replace("b1.xyz,ball", "b1.xyz,pole"))
    with pytest.raises(InputError, match="has changed"):
        rescored(run)
