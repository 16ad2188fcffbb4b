import gzip
import io
import json
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.spatter_input import invoke
from ttbench.errors import InvalidInput, NotFound, TooLarge
from ttbench.submission.body import MAX_BODY_BYTES

SUITE = [{"name": "café", "pattern": "UNIFORM:4:2", "count": 3}]


def config(words):
    return invoke(*words.split()).suite.cases[0].config


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / "suite.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    return save


@pytest.mark.parametrize(
    "words", ["-l8", "-l 8", "--count=8", "--count 8", "--cou 8", "-acl8", "-l3 -l8", "-s -l8"]
)
def test_gnu_spellings(words):
    assert config(f"{words} -p0,1")["count"] == 8


def test_every_case_flag_reaches_its_key():
    words = "-kMultiGather -p5,6,7 -g1,0,0 -u2,2,2 -d1 -x2 -y3 -l4 -w5 -r6 -j2 -e6 -s7 -z8 -nx"
    assert invoke(*words.split()).request.cases == [
        {
            "kernel": "multigather",
            "pattern": "5,6,7",
            "pattern_gather": "1,0,0",
            "pattern_scatter": "2,2,2",
            "delta": 1,
            "delta_gather": 2,
            "delta_scatter": 3,
            "count": 4,
            "wrap": 5,
            "nruns": 6,
            "pattern_size": 2,
            "boundary": 6,
            "seed": 7,
            "local_work_size": 8,
            "name": "x",
        }
    ]


@pytest.mark.parametrize(
    ("words", "key", "pattern", "delta"),
    [
        ("-pUNIFORM:2:2:NR -d3", "", [0, 2], 3),
        ("-d3 -pUNIFORM:2:2:NR", "", [0, 2], 4),
        ("-d3 -pUNIFORM:2:2", "", [0, 2], 3),
        ("-d1 -pUNIFORM:2:2:9 -d2 -d0", "", [0, 2], 0),
        ("-pLAPLACIAN:1:1:5 -d7", "", [0, 1, 2], 7),
        ("-d7 -pLAPLACIAN:1:1:5", "", [0, 1, 2], 1),
        ("-kgs -gUNIFORM:2:2:NR -u0,1 -x5", "_gather", [0, 2], 5),
        ("-ksg -g0,1 -uUNIFORM:2:2:NR -d5 -x5", "_scatter", [0, 2], 4),
    ],
)
def test_the_later_of_a_delta_and_a_generator_wins(words, key, pattern, delta):
    run = invoke(*words.split())
    resolved = run.suite.cases[0].config
    assert (resolved[f"pattern{key}"], resolved[f"delta{key}"]) == (pattern, delta)
    assert run.suite.warnings == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-l1e6", "-l/--count: must be a whole number in digits, not '1e6'"),
        ("-l0 -l8", "-l/--count: must be at least 1"),
        ("-d4,16", "-d/--delta: must be a whole number"),
        ("-d -1", "-d/--delta: must be at least 0"),
        ("--count=--", "-l/--count: must be a whole number"),
        ("-l", "-l/--count: expected one argument"),
        ("-p2,3", "-p/--pattern: is given twice"),
        ("-g1,x", "-g/--pattern-gather: a list holds only digits"),
        ("-kcopy", "-k/--kernel: must be gather"),
        ("-s2147483648", "-s/--random: must be at most"),
        ("-bcuda", "must be serial, openmp or tenstorrent, not 'cuda'"),
        ("-t0", "-t/--omp-threads: must be at least 1"),
        ("-oCOPY", "-o/--op"),
        ("--atomic-writes 2", "--atomic-writes: must be at most 1"),
        ("--compress=1", "--compress"),
        ("--co 2", "ambiguous"),
        ("--bogus", "unknown flag '--bogus'"),
        ("suite.json", "'suite.json' is not the value of any flag"),
        ("-R5", "-R is a flag of Spatter 1, which Spatter 2 dropped; use -r"),
        ("--morton=2", "--morton is a flag of Spatter 1"),
        ("--kernel-name gather", "use --kernel"),
        ("--layout tiled", "--layout: must be packed or slot"),
        ("--cores 0", "--cores: must be at least 1"),
        ("--scale 32", "--scale: must be above 0 and at most 1"),
        ("--timeout nan", "--timeout: must be a number of seconds"),
        ("--timeout 0", "timeout_s: input should be greater than 0"),
    ],
)
def test_a_bad_flag_is_named(words, cause):
    with pytest.raises(InvalidInput) as caught:
        invoke("-p0,1", *words.split())
    assert cause in str(caught.value)


def test_a_pattern_or_a_suite_is_needed():
    with pytest.raises(InvalidInput, match="give a pattern"):
        invoke("-l8")


def test_values_that_spatter_would_drop_are_read_as_meant():
    assert config("-p0 -s 5")["seed"] == config("-p0 --random=5")["seed"] == 5
    assert config("-p0 -s")["seed"] > 10**9
    for words, expected in [([], True), (["1"], True), (["0"], False)]:
        options = invoke("--atomic-writes", *words, "-p0").request.options
        assert options["atomic_writes"] is expected


def test_flags_without_effect_are_accepted():
    assert config("-p0,1 -a -m0 -o3 -z64 --l 1 --s 2") == config("-p0,1")


@pytest.mark.parametrize(("words", "verbosity"), [("", 1), ("-v3", 3), ("-q3", 0), ("-q -v2", 2)])
def test_verbosity(words, verbosity):
    assert invoke("-p0", *words.split()).verbosity == verbosity


@pytest.mark.parametrize(
    ("words", "target", "threads"),
    [
        ("", {"fidelity": "measured"}, "all"),
        ("-bSerial -t4", {"backend": "cpu", "fidelity": "measured"}, 1),
        ("-bopenmp -t4", {"backend": "cpu", "fidelity": "measured"}, 4),
        ("-btenstorrent", {"backend": "tenstorrent", "fidelity": "measured"}, "all"),
        ("--device sim:wormhole", {"device": "sim:wormhole"}, "all"),
    ],
)
def test_a_simulator_is_used_only_by_name(words, target, threads):
    request = invoke("-p0", *words.split()).request
    assert request.target.model_dump(exclude_defaults=True) == target
    assert request.options == {"threads": threads}


def test_openmp_s_variable_gives_the_default_threads():
    assert invoke("-p0", OMP_NUM_THREADS="3,2").request.options["threads"] == 3
    assert invoke("-p0", "-t5", OMP_NUM_THREADS="3").request.options["threads"] == 5


def test_added_flags_reach_the_job():
    words = "-p0 -c --layout slot --cores 8 --coalesce --scale 0.5 --timeout 1.5 --dense-buffers"
    request = invoke(*words.split(), "--atomic-thread-fence").request
    assert request.timeout_s == 1.5
    assert request.options == {
        "threads": "all",
        "compress": True,
        "layout": "slot",
        "cores": 8,
        "coalesce": True,
        "scale": "1/2",
        "dense_buffers": True,
        "atomic_thread_fence": True,
    }


def test_case_flags_beside_a_suite_are_checked_then_ignored_with_a_warning(save):
    path = save(SUITE)
    run = invoke("-l50", "-f", path, "-kscatter", "-l60")
    assert run.suite == invoke("-f", path).suite
    assert run.warnings == [
        "the suite's own values are used, so these are ignored: -l/--count, -k/--kernel"
    ]
    with pytest.raises(InvalidInput, match="-l/--count"):
        invoke("-f", path, "-l0")


def test_a_suite_comes_from_a_file_standard_input_or_its_name(save, monkeypatch, tmp_path):
    path = save(SUITE)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert invoke(f"-pFILE={path}").request == invoke("-f-").request == invoke("-f", path).request
    monkeypatch.chdir(tmp_path)
    assert len(invoke("-f", "stream").suite.cases) == 5
    path.rename("stream")
    assert invoke("-f", "stream").request.cases == SUITE
    with pytest.raises(NotFound, match=r"'strem' is neither a file nor .* uniform-stride"):
        invoke("-f", "strem")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_suite_as_editors_save_it(save, encoding):
    text = json.dumps(SUITE, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert invoke("-f", save(text.encode(encoding))).request.cases == SUITE


def test_one_bare_case_is_a_suite(save):
    assert invoke("-f", save(SUITE[0])).request.cases == SUITE


@pytest.mark.parametrize(
    "content",
    [
        *[b"", b"[", b"[]", b"{}", b"null", b"[1]", b"[" * 100_000],
        b'[{"pattern": [0], "count": ' + b"9" * 5000 + b"}]",
        json.dumps(SUITE, ensure_ascii=False).encode("cp1252"),
        {"kind": "op", "cases": SUITE},
        {"cases": SUITE, "target": {"each": True}},
    ],
    ids=lambda content: str(content)[:30],
)
def test_a_file_that_is_no_suite_is_refused(save, content):
    with pytest.raises(InvalidInput):
        invoke("-f", save(content))


def test_a_file_past_the_limit_is_refused(save):
    path = save(b"")
    with path.open("r+b") as file:
        file.truncate(MAX_BODY_BYTES + 1)
    with pytest.raises(TooLarge, match="over the limit"):
        invoke("-f", path)


def test_flags_override_a_job_file(save):
    options = {"Layout": "slot", "cores": 2, "scale": 0.5, "threads": 2}
    path = save({"cases": SUITE, "options": options, "target": {"arch": "wormhole"}, "priority": 3})
    request = invoke("-f", path, "--cores", "4").request
    assert request.options == {"layout": "slot", "cores": 4, "scale": "1/2", "threads": 2}
    assert (request.target.arch, request.priority) == ("wormhole", 3)
    assert invoke("-f", path, "-bserial").request.target.arch is None


flags = st.sampled_from([f"-{c}" for c in "abcdegjklmnopqrstuvwxyz-"] + ["--cores", "--device"])
values = st.sampled_from(["", "0", "2", "-1", "0,1", "gs", "UNIFORM:2:1:NR", "\udcff", "=", "--"])


@given(st.lists(st.tuples(flags, st.sampled_from(["", "\t", "="]), values), max_size=3))
def test_any_flags_give_a_job_or_a_refusal(parts):
    words = [word for part in parts for word in "".join(part).split("\t")]
    try:
        run = invoke("-p0,1", *words)
    except InvalidInput as error:
        assert str(error)
    else:
        assert run.suite.cases[0].bytes > 0


@pytest.mark.parametrize("name", ["spatter-suite.json", "spatter-job.json"])
def test_the_examples_load_without_a_warning(name, pytestconfig):
    assert invoke("-f", pytestconfig.rootpath / "examples" / name).suite.warnings == []


@pytest.mark.parametrize("scatter", ["-hUNIFORM:8:2", "-h UNIFORM:8:2"])
def test_spatter_1_s_flag_for_the_scatter_pattern(scatter):
    start = "-kGS -gUNIFORM:8:1 -l64"
    assert config(f"{start} {scatter}") == config(f"{start} -uUNIFORM:8:2")


def test_a_packed_suite_is_unpacked_within_the_limit(tmp_path, monkeypatch):
    (plain := tmp_path / "s.json").write_text('[{"pattern": [0, 5], "count": 3}]')
    (packed := tmp_path / "s.json.gz").write_bytes(gzip.compress(plain.read_bytes()))
    for name, count in [("one", 1), ("two", 2)]:
        with tarfile.open(tmp_path / f"{name}.json.tar.gz", "w:gz") as archive:
            for number in range(count):
                archive.add(plain, f"suites/{number}.json")
    for path in (packed, tmp_path / "one.json.tar.gz"):
        assert config(f"-f {path}") == config(f"-f {plain}")
    with pytest.raises(InvalidInput, match="holds 2 files"):
        config(f"-f {tmp_path}/two.json.tar.gz")
    packed.write_bytes(packed.read_bytes()[:-12])
    with pytest.raises(InvalidInput, match="cannot be unpacked"):
        config(f"-f {packed}")
    monkeypatch.setattr("ttbench.spatter.suites.MAX_BODY_BYTES", 1000)
    packed.write_bytes(gzip.compress(b" " * 10**5))
    with pytest.raises(TooLarge):
        config(f"-f {packed}")
