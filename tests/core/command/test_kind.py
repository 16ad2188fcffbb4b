import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttbench.command.kind import default_name, published, resolve, summary
from ttbench.errors import InvalidInput
from ttbench.kinds import series_id

TRUE = {"argv": ["true"]}
WORDS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=200)


def series(**case):
    (resolved,) = resolve([TRUE | case], {}).cases
    return series_id("command", published(resolved.config), {}, "measured", "x86_64/cpu")


@pytest.mark.parametrize(
    ("cases", "field"),
    [
        ([{}], "cases[0].argv"),
        ([{"argv": []}], "cases[0].argv"),
        ([{"argv": "make test"}], "cases[0].argv"),
        ([{"argv": ["sleep", 1]}], "cases[0].argv[1]"),
        ([{"argv": ["a\0"]}], "cases[0].argv[0]"),
        ([{"argv": [""]}], "cases[0]"),
        ([{"argv": ["a" * 100_001]}], "cases[0]"),
        ([TRUE | {"evn": {}}], "cases[0].evn"),
        ([TRUE | {"env": {"A=B": ""}}], "cases[0].env.A=B"),
        ([TRUE | {"env": {"A": 1}}], "cases[0].env.A"),
        ([TRUE | {"env": {"TT_VISIBLE_DEVICES": "1"}}], "cases[0].env.TT_VISIBLE_DEVICES"),
        ([TRUE | {"env": {"TTBENCH_OUT": "/"}}], "cases[0].env.TTBENCH_OUT"),
        ([TRUE | {"lower": ["a"], "higher": ["a"]}], "cases[0]"),
        ([TRUE, TRUE], "cases[1]"),
        ([TRUE | {"name": str(number)} for number in range(101)], "cases"),
    ],
)
def test_a_bad_case_is_refused_by_its_field(cases, field):
    with pytest.raises(InvalidInput) as refusal:
        resolve(cases, {})
    assert refusal.value.field == field


def test_options_are_refused_with_what_to_use():
    with pytest.raises(InvalidInput, match="its own `env`"):
        resolve([TRUE], {"threads": 2})


def test_a_series_goes_by_the_name_alone():
    assert series(name="a") == series(name="a", argv=["false"], env={"A": "1"}) != series(name="b")
    assert len({series(), series(env={"A": "1"}), series(env={"A": "2"})}) == 3


def test_default_names_stay_as_they_are_since_series_rest_on_them():
    assert default_name(["pytest", "-k", "a b"], {}, "repo") == "repo: pytest -k 'a b'"
    assert default_name(["make"], {"B": "2", "A": "1"}) == "$A $B make #2197fb"


@given(st.lists(WORDS.filter(bool), min_size=1, max_size=5), WORDS, WORDS)
def test_a_default_name_is_valid_tells_commands_apart_and_shows_no_value(argv, value, project):
    env = {"TOKEN": f"s3cr3t{value}"}
    name = default_name(argv, env, project)
    (case,) = resolve([{"name": name, "argv": argv, "env": env}], {}).cases
    assert "s3cr3t" not in f"{published(case.config)} {summary(case.config)}"
    assert default_name([*argv, "x"], {}, project) != default_name(argv, {}, project) != name
