"""The profiler's CSV: reading it, merging its devices, and what is stored of it."""

import csv
import re
import time
import zlib

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.needs import shared_file
from tests.support.profiles import (
    COLUMNS,
    DURATION,
    MODEL,
    MODEL_NS,
    SHARDED_MATMULS,
    matmul,
    on_host,
    op,
    tensor,
    text_of,
    write,
)
from ttbench.errors import InvalidInput, TooLarge
from ttbench.profiles import reading, rows
from ttbench.profiles.importing import read_left
from ttbench.profiles.rates import chip_of, work_of
from ttbench.profiles.reading import read_rows
from ttbench.profiles.rows import pack, unpack
from ttbench.profiles.spec import job_of
from ttbench.profiles.timeline import device_time, timeline_of

CLEAN = text_of(MODEL)
HEADER, BODY = CLEAN.split("\r\n", 1)
QUICK = settings(
    max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


@pytest.fixture
def read(tmp_path):
    return lambda data: read_rows(write(tmp_path, data))


@pytest.mark.parametrize(
    ("name", "devices", "device_rows", "ops", "ns"),
    [
        ("tt-perf-report/bh20_oft_integral_image_trace", 1, 21, 21, 11_398_328),
        ("tt-perf-report/bh_8xp150_deepseek_v3_d_p", 8, 208, 26, 11_676_150.5),
        ("ops-awkward", 2, 13, 7, 101_000),
    ],
)
def test_the_samples_give_their_totals(name, devices, device_rows, ops, ns):
    found, warnings = read_rows(shared_file(f"formats/{name}.csv"))
    timeline = timeline_of(found)
    assert (timeline.devices, timeline.device_rows, warnings) == (devices, device_rows, [])
    assert sum(1 for each in timeline.ops if each.devices) == ops
    assert device_time(timeline.ops) == ns / 1e9


def test_the_slowest_device_counts_but_a_collective_takes_the_mean(read):
    ops = timeline_of(read(MODEL)[0]).ops
    assert [(each.time, each.gap, each.signpost, each.replay) for each in ops[:4]] == [
        (32_000, None, "warm-up", None),
        (None, None, "warm-up", None),
        (10_000, 500, "start", 1),
        (4000, 700, "start", 1),
    ]
    assert (ops[0].row, ops[0].fastest, ops[1].host_time) == (4, 30_000, 90_000)
    assert device_time(ops) == MODEL_NS / 1e9


def test_devices_may_follow_each_other_and_lack_rows(read):
    first = [op("A", 1), op("B", 2), op("A", 3)]
    timeline = timeline_of(read([op("A", 5, device=7), op("A", 1, device=7), *first])[0])
    assert [(each.call.code, each.time) for each in timeline.ops] == [("A", 5), ("A", 3), ("B", 2)]
    assert "lack a row on some of the 2 devices: 1" in timeline.notes[0]


def test_invalid_durations_are_left_out(read):
    bad = [op("A", ""), op("A", -1), op("A", 7e9, gap="(7,000,000,000)"), op("A", "inf")]
    found, warnings = read([*bad, op("A", 10, gap=7e9), op("A", 20, gap=-900_000)])
    timeline = timeline_of(found)
    assert [(each.time, each.gap) for each in timeline.ops[4:]] == [(10, None), (20, None)]
    assert (device_time(timeline.ops), "left out: 4" in timeline.notes[0]) == (30e-9, True)
    assert warnings == [f"line 5: {DURATION} is 'inf', which is left out as no number"]


def test_a_file_of_host_rows_needs_no_device_columns(read):
    timeline = timeline_of(read(text_of([on_host("a", 5)], COLUMNS[:2]))[0])
    assert (device_time(timeline.ops), "no device row" in timeline.notes[0]) == (None, True)


def _respelled(spell, **dialect):
    def cell(value):
        return spell(value) if isinstance(value, int) else value

    return text_of([{key: cell(value) for key, value in row.items()} for row in MODEL], **dialect)


RESAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": text_of(MODEL, delimiter="\t").encode("utf-16"),
    "lf": CLEAN.replace("\r\n", "\n"),
    "cr": CLEAN.replace("\r\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": "sep=;\r\n" + text_of(MODEL, delimiter=";"),
    "quoted": text_of(MODEL, quoting=csv.QUOTE_ALL),
    "floats": _respelled(float),
    "exponents": _respelled("{:.5E}".format),
    "thousands": _respelled("{:,}".format),
    "decimal commas": _respelled("{},0".format, delimiter=";"),
    "case": f"{HEADER.lower()}\r\n{BODY.replace('tt_dnn_device', 'TT_DNN_DEVICE')}",
    "title": f'"Profile, of Monday\r\n\r\n{CLEAN}',
    "empty rows": CLEAN.replace("\r\n", "\r\n,,,\r\n\r\n"),
    "no trailing cells": re.sub(",+\r\n", "\r\n", CLEAN),
    "other order": text_of(MODEL, ["Notes", *reversed(COLUMNS)]),
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_file_that_was_saved_again_gives_the_same(read, form):
    found, warnings = read(RESAVED[form])
    assert (pack(found).digest, warnings) == (pack(read(CLEAN)[0]).digest, [])


def test_a_rounded_duration_is_named(read):
    found, (warning,) = read([op("A", "1.2E+07")])
    assert (device_time(timeline_of(found).ops), "may have rounded" in warning) == (0.012, True)


def _without(column):
    return text_of(MODEL, [each for each in COLUMNS if each != column])


REFUSED = {
    "the file is empty": "",
    "header but no op": HEADER,
    "line 14: it has .* cut short": CLEAN[:-40],
    "quoted cell never ends": CLEAN + 'A,"tt',
    "NUL": CLEAN + "\0\0",
    "no header": BODY,
    "workbook": b"PK\3\4",
    "lacks the column OP CODE": _without("OP CODE"),
    "lacks the column OP TYPE": _without("OP TYPE"),
    "lacks the column DEVICE ID": _without("DEVICE ID"),
    "lacks the column DEVICE KERNEL": _without(DURATION),
    "is there twice": text_of(MODEL, [*COLUMNS, DURATION]),
    "another header": CLEAN + _without("CORE COUNT"),
    "Quote the cells": text_of(MODEL, delimiter=";").replace('"', "").replace(";;\r", ";1;1\r"),
    "30.000, which may have": text_of([op("A", "30.000")], delimiter=";"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_names_the_cause(read, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(REFUSED[cause])


def test_a_lesser_column_that_is_lacking_is_named(read):
    assert "no column CORE COUNT" in read(_without("CORE COUNT"))[1][0]


@pytest.mark.parametrize(
    "limit", ["MAX_FILE_BYTES", "MAX_ROW_CHARACTERS", "MAX_ROWS", "MAX_CALLS", "MAX_CALL_BYTES"]
)
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(reading, limit, 3)
    with pytest.raises(TooLarge, match="at most"):
        read(CLEAN)


def test_packed_rows_are_not_trusted(read, monkeypatch):
    digest, data = pack(read(CLEAN)[0])
    assert pack(unpack(data)[0]).digest == unpack(data)[1] == digest
    content = zlib.decompress(data)
    for bad in (data[:-1], data + b"x", zlib.compress(content.rpartition(b"\n")[0])):
        with pytest.raises(InvalidInput, match="not as ttbench wrote it"):
            unpack(bad)
    monkeypatch.setattr(rows, "_MAX_BYTES", 100)
    with pytest.raises(TooLarge):
        unpack(data)


@pytest.mark.parametrize("tail", [b"\1", b"\xc2\x9b", b"\t", b"x" * (2**22 + 1)], ids=len)
def test_a_packed_call_holds_only_what_a_row_could(read, tail):
    content = zlib.decompress(pack(read(CLEAN)[0]).data)
    with pytest.raises(InvalidInput, match="malformed"):
        unpack(zlib.compress(content + tail))


@pytest.mark.parametrize("shapes", ["1,1,1024,1024:", ":1,1,1024,1024", "1,1,0,0:1,1,0,0"])
def test_a_packed_tensor_needs_two_shapes_that_make_sense(read, shapes):
    content = zlib.decompress(pack(read(SHARDED_MATMULS[2:])[0]).data)
    content = content.replace(b"1,1,1024,1024:1,1,1024,1024", shapes.encode())
    ops = timeline_of(unpack(zlib.compress(content))[0]).ops
    assert work_of(ops[0].call).operations is None
    assert job_of(ops, 1, "op", "wormhole", chip_of("wormhole", "n150", 0))[0] is None


def test_long_attributes_do_not_stall_a_job(read):
    activation = "UnaryOpType::RELU " + "param" * 80_000
    row = matmul(
        1, user_fused_activation=activation, memory_config="shard_spec=ShardSpec(" * 20_000
    )
    ops = timeline_of(read([row | tensor("OUTPUT_0", 32, 1024, memory="L1_WIDTH_SHARDED")])[0]).ops
    started = time.process_time()
    assert job_of(ops, 1, "op", "wormhole", None)[0]
    assert time.process_time() - started < 2


@pytest.mark.parametrize("column", ["INPUT_1_DATATYPE", "INPUT_1_MEMORY", "OUTPUT_0_MEMORY"])
def test_an_empty_cell_gives_no_bandwidth_rather_than_a_wrong_one(read, column):
    (call,) = read([matmul(1) | {column: ""}])[0].calls
    assert work_of(call)[1:] == (2 * 32 * 1024**2, None)


def test_an_op_with_more_inputs_than_are_kept_has_no_bandwidth(read):
    row = op("ConcatDeviceOperation", 1)
    for number in range(70):
        row |= tensor(f"INPUT_{number}", 32, 32)
    assert work_of(read(text_of([row], list(row)))[0].calls[0]).dram_bytes is None


def test_old_and_new_headers_give_the_same_work(read):
    new = text_of([matmul(1000, m=1)])
    old = re.sub(r"_PAD\[LOGICAL]|\[\d+]", "", new)
    for text in (old, new):
        (call,) = read(text)[0].calls
        assert work_of(call) == ("32x1024x1024", 2 * 32 * 1024**2, 2 * (1024**2 + 2 * 32 * 1024))


def test_the_work_of_sparse_matmuls_and_convolutions(read):
    sparse = {"OP CODE": "SparseMatmulDeviceOperation"} | tensor("INPUT_1", 8, 64, 96)
    window = {"sliding_window_config": "SlidingWindowConfig(window_hw=(3;3);stride_hw=(1;1))"}
    calls = read(
        [
            matmul(1, 32, 64, 96, nnz=2) | sparse,
            matmul(1, 32, 64, 96, nnz="std::nullopt") | sparse,
            matmul(1, 128, 64, 96, **window) | {"OP CODE": "Conv2dDeviceOperation"},
        ]
    )[0].calls
    assert [work_of(call).operations for call in calls] == [
        2 * 2 * 32 * 64 * 96,
        None,
        2 * 128 * 64 * 9 * 96,
    ]


def test_what_a_command_left(tmp_path):
    files = {
        "1.csv": write(tmp_path, [op("A", 1)], "1.csv"),
        "2.csv": write(tmp_path, MODEL, "2.csv"),
        "other.csv": write(tmp_path, f"OP CODE,{DURATION}\nA,1\n", "other.csv"),
    }
    packed, metrics, warnings = read_left(files, simulated=False, taken={"op.UnaryDeviceOperation"})
    assert [each.value for each in metrics] == [MODEL_NS / 1e9, 32e-6, 24e-6]
    assert "last of 2" in warnings[0] and "its own figure is kept" in warnings[1]
    packed, metrics, warnings = read_left(files, simulated=True, taken=())
    assert (metrics, unpack(packed.data)[0].has_times) == ([], False)
    assert "a simulator gives no times" in warnings[-1]


EDITS = st.tuples(
    st.integers(0, len(CLEAN)), st.integers(0, 30), st.text(',;"[]-.eE09\r\n\t\x1b\u00b2\u0663 ')
)


@QUICK
@given(st.lists(EDITS, max_size=4))
def test_any_damage_gives_a_profile_or_a_message(read, edits):
    text = CLEAN
    for at, length, new in edits:
        text = text[:at] + new + text[at + length :]
    try:
        found, _ = read(text)
    except InvalidInput:
        return
    ops = timeline_of(unpack(pack(found).data)[0]).ops
    for each in ops:
        work_of(each.call)
        assert any(job_of(ops, each.number, "op", "wormhole", None))


@QUICK
@given(st.integers(0, len(CLEAN) - 1))
def test_a_cut_inside_a_row_never_passes_in_silence(read, at):
    cut = CLEAN[:at]
    try:
        _, warnings = read(cut)
    except InvalidInput:
        return
    assert warnings or cut.splitlines()[-1].count(",") == HEADER.count(",")
