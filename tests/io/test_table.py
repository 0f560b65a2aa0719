import pytest

from pcgraph.errors import InputError
from pcgraph.io import read

POINTS = [[1.5, -2.25, 3], [4, 5.5, -6.125]]

SAME = {
    "spaces": "1.5 -2.25 3\n4  5.5 -6.125",
    "commas": "1.5, -2.25, 3\n4, 5.5, -6.125\n",
    "trailing commas": "1.5,-2.25,3,\n4,5.5,-6.125,\n",
    "tabs and CRLF": "X\tY\tZ\r\n1.5\t-2.25\t3\r\n4\t5.5\t-6.125\r\n",
    "CR": "x,y,z\r1.5,-2.25,3\r4,5.5,-6.125\r",
    "byte-order mark": "\ufeffx,y,z\n1.5,-2.25,3\n4,5.5,-6.125\n",
    "UTF-16": "x\ty\tz\n1.5\t-2.25\t3\n4\t5.5\t-6.125\n".encode("utf-16"),
    "Windows title": "Größe der Tür\nx;y;z\n1.5;-2.25;3\n4;5.5;-6.125\n".encode("cp1252"),
    "decimal commas": "x;y;z\n1,5;-2,25;3\n4;5,5;-6,125\n",
    "decimal commas and spaces": "1,5 -2,25 3\n4 5,5 -6,125\n",
    "quoted decimal commas": '"1,5","-2,25",3\n4,"5,5","-6,125"\n',
    "title": "Scan 3 of 12, on 2 May 2020\n\n1.5 -2.25 3\n4 5.5 -6.125\n",
    "title and units": "Site A,,\n,,\nx,y,z\nm,m,m\n1.5,-2.25,3\n,,\n4,5.5,-6.125\n\n",
    "reordered": 'id,Z (m),name,X (m),Y (m)\n0,3,a b,1.5,-2.25\n1,-6.125,"c, d",4,5.5\n',
    "unnamed index": ",x,y,z\n0,1.5,-2.25,3\n1,4,5.5,-6.125\n",
    "row names": '"x" "y" "z"\n"1" 1.5 -2.25 3\n"2" 4 5.5 -6.125\n',
    "commented header": "//Y X Z\n-2.25 1.5 3\n# note\n5.5 4 -6.125\n",
    "pandas": "0,1,2\n1.5,-2.25,3\n4,5.5,-6.125\n",
    "pandas with its index": ",0,1,2\n0,1.5,-2.25,3\n1,4,5.5,-6.125\n",
    "dated title": "2024 05 12 scan\n1.5 -2.25 3\n4 5.5 -6.125\n",
    "header and count": "//X Y Z\n2\n1.5 -2.25 3\n4 5.5 -6.125\n",
    "survey": "ID East North Elev\n7 1.5 -2.25 3\n8 4 5.5 -6.125\n",
    "count": "2\n1.5 -2.25 3\n4 5.5 -6.125\n",
    "two scans": "1\n1.5 -2.25 3\n1\n4 5.5 -6.125\n",
    "labels": "1.5 -2.25 3 wall\n4 5.5 -6.125 door\n",
}

REFUSED = {
    "lat,lon,alt\n1.5,2.5,3\n": "--columns x=",
    "pt_z pt_y pt_x\n1.5 2.5 3\n": "--columns x=pt_x,y=pt_y,z=pt_z",
    "0.1 17 3 1.5 2.5 3.5\n0.2 90 4 1.25 2 3\n": "Column 2 has only whole.*--columns",
    "7 1.5 2.5 3.5\n3 1.25 2 3\n5 1 2 3\n": "Column 1 has only whole.*--columns",
    "500 006.37 4 000 002.70 10.41\n": "columns or thousands",
    "".join(f"{n / 8} {n % 3}.5 8.5 9.5\n" for n in range(12)): "as a time would.*--columns",
    "1 2\n3 4\n": "three numbers a row",
    "x,y,intensity\n1,2,3\n": "no x, y and z",
    "a,b,c,d\n1,2,3,4\n": "its columns are a, b, c, d",
    "x,y,z,x\n1,2,3,4\n": "more than one column named 'x'",
    "x,y,z\n1,5,2,5,3,5\n": "Line 2 has 6 values",
    "1,2,3\n1,5,2,3\n": "Line 2 has 4 values",
    "t a b c\n1 2 3 4\n": "its columns are t, a, b, c",
    "# id,a,b,c\n1,2,3,4\n": "its columns are id, a, b, c",
    "Point ID X Y Z\n1 2 3 4\n": "4 values under 5 column names",
    "1001,1.5,2,3,TREE\n1002,1,2,3,TREE\n1007,1,2,3,POST\n": "counts the rows",
    "6,37,2,7,0,41\n": "decimal commas",
    "1 2 3\n4 5\n": "Line 2 has 2 values",
    "1 2 3\n4 five 6\n": "Line 2.*'five'",
    "x,y,z\n1,,3\n4,5,6\n": "Line 2",
    "x,y,z\n#DIV/0!,2,3\n4,5,6\n": "Line 2.*'#DIV/0!'",
    "1,2,3\n#N/A,5,6\n": "Line 2.*'#N/A'",
    "1,234\t2,500\t7\n": "decimals or thousands",
    "1.234,5;2;3\n": "plain number",
    "3\n1 2 3\n": "cut off",
    "".join(f"{n} 7 8 9\n" for n in range(5)): "counts the rows",
}


def read_text(tmp_path, content):
    (tmp_path / "points.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read(tmp_path / "points.csv")


@pytest.mark.parametrize("name", SAME)
def test_as_people_save_it(tmp_path, name):
    assert read_text(tmp_path, SAME[name]).pos.tolist() == POINTS


@pytest.mark.parametrize("content", REFUSED)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, content):
    with pytest.raises(InputError, match=f"points.csv: .*{REFUSED[content]}"):
        read_text(tmp_path, content)


def test_further_columns(tmp_path):
    for last in ("255", "0.5"):
        assert read_text(tmp_path, f"1 2 3 255 0 0 {last}\n" * 2).color.tolist() == [[1, 0, 0]] * 2
    data = read_text(tmp_path, "x,y,z,Intensity,B,G,R\n1,2,3,40,0,0,255\n")
    assert data.intensity.tolist() == [40] and data.color.tolist() == [[1, 0, 0]]
    data = read_text(tmp_path, "1 2 3 255 0 0 0 -1 0\n")
    assert data.normal.tolist() == [[0, -1, 0]] and data.color.tolist() == [[1, 0, 0]]
