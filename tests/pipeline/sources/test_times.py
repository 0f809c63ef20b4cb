"""Times, against the standard library's calendar."""

import dataclasses
import datetime as dt
import random

import pyarrow as pa
import pytest

from pipeline.errors import InputError
from pipeline.sources import kinds
from pipeline.sources.base import Column
from pipeline.sources.kinds.times import dates, patterns

WHEN = Column("when", "time", "data.features.when")
_rng = random.Random(0)
SECONDS = [_rng.randrange(2 * 10**8, 2 * 10**9) for _ in range(200)]


def read(cells, column=WHEN, **given):
    """Settles and converts, as a job does."""
    cells = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string())

    def sample(asked):
        return kinds.convert(cells, asked, kinds.Spelling()).values.drop_null()

    column = kinds.settle(dataclasses.replace(column, **given), sample)
    converted = kinds.convert(cells, column, kinds.Spelling(missing=["?"]))
    return converted.values.to_pylist(), converted.failures


def utc(*parts):
    return int(dt.datetime(*parts, tzinfo=dt.UTC).timestamp())


@pytest.mark.parametrize("given", [False, True], ids=["guessed", "given"])
@pytest.mark.parametrize(
    "format",
    [
        *("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S%z", "%Y-%m"),
        *("%Y/%m/%d %H:%M:%S", "%Y%m%d", "%Y%m%dT%H%M%SZ", "%Y%m%d%H%M%S", "%Y年%m月%d日"),
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p", "%d-%m-%Y, %H.%M.%S"),
        *("%b %d %Y", "%B %d, %Y at %I:%M:%S%p", "%d-%b-%y", "%d%b%Y:%H:%M:%S", "%B %Y"),
        *("%a, %d %b %Y %H:%M:%S %z", "%d/%b/%Y:%H:%M:%S %z", "%a %b %d %H:%M:%S %z %Y"),
    ],
)
def test_a_spelling_reads_as_strptime_reads_it(format, given):
    zones = [dt.timezone(dt.timedelta(minutes=30 * (second % 41 - 20))) for second in SECONDS]
    cells = [moment.strftime(format) for moment in map(dt.datetime.fromtimestamp, SECONDS, zones)]
    moments = [dt.datetime.strptime(cell, format) for cell in cells]
    expected = [int(m.replace(tzinfo=m.tzinfo or dt.UTC).timestamp()) for m in moments]
    assert read(cells, format=format if given else None) == (expected, {})


@pytest.mark.parametrize(
    ("cell", "parts"),
    [
        ("Dec 1st, 2020 12:05 a.m.", (2020, 12, 1, 0, 5)),
        ("2020-1-2 3 PM", (2020, 1, 2, 15)),
        ("Mon Apr 06 22:19:45 PDT 2009", (2009, 4, 7, 5, 19, 45)),
        ("2020-12-31 10:00:00 UTC", (2020, 12, 31, 10)),
        ("2020-12-31T24:00:00", (2021, 1, 1)),
        ("1969-12-31T23:59:59.5", (1969, 12, 31, 23, 59, 59)),
        ("2020-12-31 10:00:00.123456789+05:30", (2020, 12, 31, 4, 30)),
    ],
)
def test_other_spellings(cell, parts):
    assert read([cell]) == ([utc(*parts)], {})


@pytest.mark.parametrize("factor", [1, 10**3, 10**6, 10**9])
def test_the_unit_of_unix_time_follows_from_its_size(factor):
    counts = [(second + 1) * factor - 1 for second in SECONDS]
    assert read(list(map(str, counts))) == read(pa.array(counts)) == (SECONDS, {})


def test_fractions_and_stated_units():
    assert read([f"{second}.75" for second in SECONDS])[0] == SECONDS
    assert read(["-1", "0", "1.5e3", "20201231"], format="milliseconds")[0] == [-1, 0, 1, 20201]
    assert list(read(["1", "1600000000000", "1e999"], format="seconds")[1]) == [1, 2]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array([-1, None, 1500], pa.timestamp("ms")), [-1, None, 1]),
        (pa.array([7 * 10**9], pa.timestamp("ns", "Asia/Tokyo")), [7]),
        (pa.array([-1, None], pa.date32()), [-86_400, None]),
        (pa.array([86_400_000], pa.date64()).dictionary_encode(), [86_400]),
    ],
)
def test_arrows_own_times(cells, expected):
    assert kinds.convert(cells, WHEN, kinds.Spelling()).values.to_pylist() == expected


@pytest.mark.parametrize("format", [None, "%Y-%m-%d"])
def test_only_days_of_the_calendar_are_read(format):
    days = [(y, m, d) for y in (1900, 2000, 2023, 2024) for m in range(14) for d in range(33)]
    values, failures = read([f"{y}-{m:02}-{d:02}" for y, m, d in days], format=format)
    for row, day in enumerate(days):
        try:
            assert values[row] == utc(*day)
        except ValueError:
            assert values[row] is None and row in failures


def test_missing_and_unreadable_cells():
    wrong = ["2021-02-29", "2020-01-01 25:00", "2020-01-01 13:00 pm", "2020-01-01T10:00+01:75"]
    values, failures = read(["", "?", "NaT", "NA", *wrong, "soon"])
    assert values == [None] * 9 and list(failures) == [4, 5, 6, 7, 8]
    assert failures[4] == "'2021-02-29' is a day or a time that does not exist"
    assert "data.features.when.format" in failures[8]
    assert read([]) == ([], {})


def test_the_fast_path_agrees_with_the_patterns():
    rng = random.Random(0)
    for _ in range(300):
        cell = list(rng.choice(["2020-12-28T20:50:50.25+01:30", "2020-02-28 10Z", "1920-10-10"]))
        cell[rng.randrange(len(cell))] = rng.choice("012369:- ")
        text = pa.array(["".join(cell[: rng.choice([10, 13, 16, 19, 25, 28])])])
        assert dates.read_iso(text) in (None, dates.read(text, patterns.PLAIN))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2020"], "may be 1 February 2020 or 2 January 2020.*day_first or month_first"),
        (["01/01/2020"], "does not show which is the day"),
        (["01/02/2020"] * 200 + ["13/02/2020"], "do not settle it"),
        (["31/12/20"], "day_first or year_first"),
        (["31/12/2020", "12/31/2020"], "two orders"),
        (["2019", "2020"], "do not show what time"),
        (["2020123123"], "a date's digits or Unix time"),
        (["1600000000", "1600000000000"], "in seconds, and '1600000000000' in milliseconds"),
    ],
)
def test_doubt_names_the_key(cells, message):
    with pytest.raises(InputError, match=message) as error:
        read(cells)
    assert "data.features.when.format" in str(error.value)


def test_the_key_of_a_split_is_beside_its_column():
    with pytest.raises(InputError, match=r"Set data\.split\.format to"):
        read(["01/02/2020"], key="data.split.column")


def test_a_stated_order_rejects_the_other():
    values, failures = read(["01/02/2020", "12/31/2020", "2020-03-04"], format="day_first")
    assert values == [utc(2020, 2, 1), None, utc(2020, 3, 4)] and list(failures) == [1]


@pytest.mark.parametrize(
    ("cell", "format"),
    [
        *[(cell, None) for cell in ("2020-12-31 10:00:00 UTC", "2020-12-31 13:00:00 +03")],  # R
        ("18627.4166666667", "days"),
        ("2020-12-31 11:00:00.000000001+01:00", None),  # pandas
        ("1609408800000.0", None),
        ("2020-12-31T10:00:00.000Z", None),  # Spark
        ("2020-12-31T11:00+01:00[Europe/Paris]", None),
        *[(cell, None) for cell in ("12/31/2020 10:00", "31.12.2020 10:00")],  # Excel
        ("Thursday, December 31, 2020 10:00 AM", None),
        ("44196.4166666666", "excel"),
    ],
)
def test_ten_in_the_morning_as_programs_write_it(cell, format):
    assert read([cell], format=format) == ([utc(2020, 12, 31, 10)], {})


def test_what_pandas_writes_once_a_column_has_a_gap():
    assert read(["20201231.0", ""]) == ([utc(2020, 12, 31), None], {})
    assert read([str(10**18), str(-(2**63))]) == ([10**9, None], {})


def test_a_missing_marker_covers_a_native_time():
    cells = pa.array([dt.date(1900, 1, 1), None, dt.date(1970, 1, 2)])
    converted = kinds.convert(cells, WHEN, kinds.Spelling(missing=["?", "1900-01-01"]))
    assert (converted.values.to_pylist(), converted.failures) == ([None, None, 86_400], {})


@pytest.mark.parametrize(
    ("cell", "format"),
    [("1601012345", "%Y%m%d%H%M%S"), ("202011", "%Y%m%d"), ("1122020", "%d%m%Y")],
)
def test_numbers_that_touch_need_all_their_digits(cell, format):
    assert list(read([cell], format=format)[1]) == [0]


def test_a_stray_in_another_unit_is_no_day_in_1970():
    recent = [str(1_600_000_000_000 + second) for second in SECONDS]
    values, failures = read([*recent, "1600000000", "0"])
    assert values[200:] == [None, 0]
    assert "looks like seconds, among times in milliseconds" in failures[200]
    assert read([*recent, "1600000000"], format="milliseconds")[0][200] == 1_600_000
    births = [*range(-(10**9), -(10**8), 10**7), *SECONDS, 1_600_000]
    assert read([str(1000 * second) for second in births]) == (births, {})


NOON = utc(2020, 2, 13, 12)
#: A new row's cell, and the formats of train under which it must be read. Else it gets a message.
NEW_CELLS = {
    "2020-02-13T12:00:00Z": {None, "seconds", "milliseconds", "month_first", "excel", "%d%m%Y"},
    "13 Feb 2020 12:00": {None, "seconds", "milliseconds", "month_first", "excel"},
    "13/02/2020 12:00": {None, "seconds", "milliseconds", "excel"},
    f"{NOON}": {None, "seconds", "month_first", "excel"},
    f"{NOON}000": {None, "seconds", "milliseconds", "month_first", "excel"},
    f"{NOON}000000000": {None, "seconds", "milliseconds", "month_first", "excel"},
    "20200213120000": {None, "seconds", "month_first", "excel"},
    **{junk: set() for junk in ("soon", "2020-02-30", "1.2.3", "12:00", "May", "1e999")},
}


@pytest.mark.parametrize("format", [*sorted(filter(None, NEW_CELLS["2020-02-13T12:00:00Z"])), None])
def test_a_new_cell_reads_right_or_not_at_all_in_any_company(format):
    settled = {"format": format, "is_settled": True, "is_recent": True}
    rng = random.Random(0)
    for cells in [[c] for c in NEW_CELLS] + [rng.sample([*NEW_CELLS], 4) for _ in range(10)]:
        values, failures = read(cells, **settled)
        assert values == [NOON if format in NEW_CELLS[cell] else None for cell in cells]
        assert sorted(failures) == [row for row, value in enumerate(values) if value is None]


@pytest.mark.parametrize(
    ("cell", "format", "reason"),
    [
        ("01/02/2020", None, "needs data.features.when.format"),
        ("2020021312", None, "needs data.features.when.format"),
        ("20200213", "seconds", "looks like a date's digits"),
        ("13/02/2020", "month_first", "If the file's other dates are not either, set"),
        ("2020-02-13", "%Y-%d-%m", "is not a time in the format"),
    ],
)
def test_an_ambiguous_new_cell_gets_a_message(cell, format, reason):
    assert reason in read([cell], format=format, is_settled=True, is_recent=True)[1][0]


def test_a_doubtful_date_among_plain_ones_is_rejected():
    assert list(read(["2020-03-04"] * 200 + ["01/02/2020"])[1]) == [200]


@pytest.mark.parametrize("format", ["dayfirst", "%Q", "%H:%M", "%Y-%M-%d %H:%M", "%Y %I", "%Y%"])
def test_a_bad_format_is_refused(format):
    with pytest.raises(InputError, match=r"^data\.features\.when\.format: "):
        read(["2020"], format=format)
