import pytest

from warlockd.cli.render.table import Column, lay_out, wrapping

COLUMNS = [Column("ID"), Column("NAME", 6), Column("TOOK", drop=2, right=True), Column("NOTE", 4, drop=1)]
ROWS = [["1", "nightly-report", "5s", None], ["22", "心跳心跳心跳", "12m 5s", "late"]]


def lines(columns, rows, width):
    return ["".join(part.text for part in line) for line in lay_out(columns, rows, width)]


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (
            None,
            [
                "ID  NAME              TOOK  NOTE",
                "1   nightly-report      5s  -",
                "22  心跳心跳心跳    12m 5s  late",
            ],
        ),
        (24, ["ID  NAME      TOOK  NOTE", "1   night…      5s  -", "22  心跳…   12m 5s  late"]),
        (18, ["ID  NAME      NOTE", "1   nightly…  -", "22  心跳心…   late"]),
        (12, ["ID  NAME", "1   nightly…", "22  心跳心…"]),
    ],
)
def test_a_narrow_table_cuts_cells_and_then_drops_columns(width, expected):
    assert lines(COLUMNS, ROWS, width) == expected


def test_a_wrapping_table_loses_no_text():
    rows = [["Error", "no such file: /srv/shop/reports"], ["Runs", "x"]]
    assert lines(wrapping("", ""), rows, 20) == [
        "Error  no such file:",
        "       /srv/shop/rep",
        "       orts",
        "Runs   x",
    ]


def test_no_rows_have_no_heading():
    assert lines(COLUMNS, [], 80) == []
