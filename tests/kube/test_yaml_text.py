import pytest
from hypothesis import given
from hypothesis import strategies as st

from planner.errors import InputError
from planner.kube.yaml_text import dump_documents, parse_document, parse_documents


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("yes", True), ("y", True), ("N", False), ("off", False), ("~", None), ("", None), ("'yes'", "yes")],
        *[("0755", 493), ("0o17", 15), ("0x1f", 31), ("0b11", 3), ("1_000", 1000), ("089", 89), ("-7", -7)],
        *[("1e3", 1000), ("1.5", 1.5), ("2.0", 2), (".5", 0.5), ("12e3456", "12e3456"), ("1:30", "1:30")],
        *[("2024-01-02", "2024-01-02"), ("2024-01-02T03:04:05Z", "2024-01-02T03:04:05Z"), ("500m", "500m")],
        *[("=", "="), ("<<", "<<"), ("inf", "inf"), ("!!str 12", "12"), ("0x1ffffffffffffffff", "0x1ffffffffffffffff")],
    ],
)
def test_bare_scalars_follow_go(text, value):
    found = parse_document(f"key: {text}")["key"]
    assert (found, type(found)) == (value, type(value))


def test_keys_are_text_and_the_last_one_wins():
    assert parse_document("1: a\non: b\nx: 1\nx: 2") == {"1": "a", "true": "b", "x": 2}


def test_merges_and_aliases_give_independent_copies():
    found = parse_document("a: &a {x: [1], z: 1}\nb: &b {z: 2, w: 2}\nc:\n  <<: [*a, *b]\n  w: 3\n")
    assert found["c"] == {"x": [1], "z": 1, "w": 3}
    assert found["c"]["x"] is not found["a"]["x"]


def test_empty_documents_are_dropped():
    assert parse_documents("---\n# nothing\n---\na: 1\n---\n") == [{"a": 1}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\n b: 2\n", "f.yaml: line 2: not valid YAML"),
        ("a: 1\n---\nb: 2\n", "2 YAML documents"),
        ("a: &a [*a]", "has no anchor"),
        ("a: {{ .Values.x }}", "render it first"),
        ("a: \x00", "not YAML text"),
        ("[" * 100_000, "nested more than 100"),
        ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "nested more than 100"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(10)), "aliases expand"),
    ],
    ids=range(8),
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        parse_document(text, "f.yaml")


TEXTS = st.text(max_size=12) | st.sampled_from(["y", "no", "1e3", "0o7", "089", "<<", "=", "a\nb\n", " a\n", "1:30"])
DATA = st.recursive(
    TEXTS | st.booleans() | st.integers(-(2**63), 2**63),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@given(DATA)
def test_what_is_dumped_reads_back_the_same(data):
    assert parse_documents(dump_documents([{"a": data}, {"b": data}])) == [{"a": data}, {"b": data}]
