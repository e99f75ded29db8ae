import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.errors import BadInput
from fleet.inventory.schema import Service
from fleet.jobs.census.arms import crossed, parse_arm, written_arms
from fleet.jobs.census.options import CensusOptions, parse_goal
from fleet.records.census import Goal

SERVICE = Service(unit="chat", port=8080, arms={"q8-2x128k": {"CTX_SIZE": "262144"}})


@pytest.mark.parametrize(
    ("text", "name", "overrides"),
    [
        ("a", "a", {}),
        ("  a  X=on\tY=010 Z=$(x) ", "a", {"X": "on", "Y": "010", "Z": "$(x)"}),
        ('a X={"k":1} Y=a\\b Z=', "a", {"X": '{"k":1}', "Y": "a\\b", "Z": ""}),
        (
            "'two words' X='a b' Y=\"it's\" Z=a=b",
            "two words",
            {"X": "a b", "Y": "it's", "Z": "a=b"},
        ),
        (
            "a --ctx-size=8 -np 2 --mlock X=1",
            "a",
            {"--ctx-size": "8", "-np": "2", "--mlock": "", "X": "1"},
        ),
        ("a --seed -1", "a", {"--seed": "-1"}),
        ("../up X=%n", "../up", {"X": "%n"}),
    ],
)
def test_an_arm_arrives_as_typed(text, name, overrides):
    arm = parse_arm(text)
    assert (arm.name, arm.overrides) == (name, overrides)


@given(st.text(st.characters(codec="utf-8", exclude_characters="'\0"), max_size=30))
def test_any_quoted_value_survives(value):
    assert parse_arm(f"a X='{value}' Y=1").overrides == {"X": value, "Y": "1"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("CTX_SIZE=1", "does not begin with a name"),
        ("a CTX_SIZE", "is not KEY=VALUE"),
        ("a X=one two", "is not KEY=VALUE"),
        ("a X=1 X=2", "sets X twice"),
        ("a 1X=2", "neither a variable name"),
        ("", "cannot be empty"),
        ("a API_KEY=hunter2", "Keep secrets"),
        ("a --api-key=hunter2", "Keep secrets"),
        ("production X=1", "names the baseline"),
        ("q8-2x128", "Did you mean 'q8-2x128k'"),
    ],
)
def test_a_wrong_arm_is_refused_with_the_fix(text, said):
    with pytest.raises(BadInput, match=said) as error:
        written_arms(SERVICE, [text], default=True)
    assert "hunter2" not in str(error.value)


def test_two_arms_cannot_share_a_name():
    with pytest.raises(BadInput, match="Two arms are named 'a'"):
        written_arms(SERVICE, ["a X=1", "a X=2"], default=True)


def test_a_name_alone_is_the_inventorys_arm():
    [arm] = written_arms(SERVICE, ["q8-2x128k"], default=True)
    assert arm.overrides == {"CTX_SIZE": "262144"}


def test_a_matrix_crosses_its_keys_and_names_paths_by_what_differs():
    binaries = ["/opt/old/bin/llama-server", "/opt/new/bin/llama-server"]
    arms = crossed({"LLAMA_BIN": binaries, "KV_CACHE_TYPE": ["f16", "q8_0", "q4_0"]})
    assert [arm.name for arm in arms] == [
        f"{build}-{kind}" for build in ("old", "new") for kind in ("f16", "q8_0", "q4_0")
    ]
    assert arms[4].overrides == {"LLAMA_BIN": binaries[1], "KV_CACHE_TYPE": "q8_0"}


@given(
    st.dictionaries(
        st.sampled_from("ABC"), st.lists(st.text("a/-. ", max_size=4), min_size=1, max_size=3)
    )
)
def test_every_combination_of_a_matrix_has_its_own_name(matrix):
    names = [arm.name for arm in crossed(matrix)]
    assert len(set(names)) == len(names)
    assert all(names)


@pytest.mark.parametrize(
    ("text", "goal"),
    [
        ("2x128k", Goal(slots=2, context_per_slot=131072)),
        ("4 × 8192", Goal(slots=4, context_per_slot=8192)),
        ("200K", Goal(context_per_slot=204800)),
        ("max-context", Goal()),
        ("2xmax-context", Goal(slots=2)),
    ],
)
def test_a_goal_takes_the_usual_spellings(text, goal):
    assert parse_goal(text) == goal


@pytest.mark.parametrize(
    "given",
    [
        {"want": "0x1k"},
        {"want": "2x"},
        {"want": "big"},
        {"max_downtime": "soon"},
        {"max_downtime": 0},
        {"wait_idle": "-1s"},
        {"guard": "root"},
        {"probes": "chat,rates"},
        {"margin": "lots"},
    ],
)
def test_a_wrong_option_is_named(given):
    [option] = given
    with pytest.raises(BadInput, match="--" + option.replace("_", "-")):
        CensusOptions(**given)
