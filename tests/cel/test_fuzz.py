"""Whatever the text, the result is a bool or one of our two errors, and no Python is reached through it."""

import ast
import random
import re
from pathlib import Path

import pytest

import planner.cel
from planner.cel.environment import FUNCTIONS
from planner.cel.errors import CompileError, EvaluationError
from planner.cel.selector import compile_selector
from tests.cel.vectors import CASES, DEVICES

ATOMS = {
    "int": ["0", "1", "-1", "3", "9223372036854775807", "-9223372036854775808"],
    "uint": ["0u", "2u", "18446744073709551615u"],
    "double": ["0.0", "-1.5", "1e308", "(0.0 / 0.0)", "(1.0 / 0.0)"],
    "bool": ["true", "false"],
    "string": [
        *("''", "'a'", "'é\\x00'", "'('", "'%s %e'", "'%x%.2f'", "'1e999'", "'-0'", "'.5Ki'", "'1.0.0'", "'1h'"),
        *("'::1'", "'10.0.0.0/8'", "'a://b:1/%41?%'", "'UTC'", "'Europe'", "'-99:99'", "'{0.__class__}'"),
        "device.driver",
    ],
    "bytes": ["b''", "b'\\xff'"],
    "list": ["[]", "[1, 2]", "['a']", "[[1], []]", "[dyn(1), dyn('a'), dyn(null)]", "[optional.none()]", "[0.5]"],
    "map": ["{}", "{true: 1}", "device.attributes", "device.capacity['gpu.nvidia.com']"],
    "optional": ["optional.none()", "optional.of([1])"],
    "quantity": ["quantity('1e900')", "quantity('-1n')", "quantity('0')", "device.capacity['gpu.nvidia.com'].memory"],
    "semver": ["semver('1.0.0-a.1')"],
    "duration": ["duration('0')", "duration('-2562047h')"],
    "timestamp": ["timestamp('0001-01-01T00:00:00Z')", "timestamp('9999-12-31T23:59:59Z')"],
    "ip": ["ip('::1')", "ip('10.0.0.1')"],
    "cidr": ["cidr('::/0')", "cidr('10.0.0.1/32')"],
    "url": ["url('/é?a=%ff')"],
    "format": ["format.uri()", "format.date()"],
    "other": ["null", "int", "device"],
}
SHAPES = [
    *("{}[{}]", "{}[?{}]", "{}.__class__", "{}.?driver", "has({}.type)", "[?{}]", "{{{}: {}}}", "{{?{}: {}}}"),
    *("({} ? {} : {})", "({} || {})", "({} && {})", "cel.bind(x, {}, [x, {}])", "{}.all(x, x == {})"),
    *("{}.map(x, [x])", "{}.sortBy(x, x)", "{}.transformMapEntry(k, v, v)", "{}.transformMap(k, v, {})"),
    *("{}.optMap(x, {})", "{}.optFlatMap(x, x)", "{}.filter(x, {})"),
]
OVERLOADS = [overload for overloads in FUNCTIONS.values() for overload in overloads]
NOISE = [*"()[]{}.,?:!-'\"\\\n\0é", "__class__", "__import__('os')", "'''", "1e", "0x", " in ", "//", "r'", "b'"]


def generated(rng, kind="", depth=3):
    """Mostly well typed, with `dyn` to carry wrong types past the checker."""
    if rng.random() < 0.15:
        return f"dyn({generated(rng, '', depth - 1)})"
    kind = kind if kind in ATOMS else rng.choice(list(ATOMS))
    fitting = [overload for overload in OVERLOADS if overload.result.name in (kind, "A")]
    if depth <= 0 or rng.random() < 0.2:
        return rng.choice(ATOMS[kind])
    if rng.random() < 0.2:
        return "dyn(" + rng.choice(SHAPES).format(*(f"dyn({generated(rng, '', depth - 2)})" for _ in range(3))) + ")"
    return called(rng, rng.choice(fitting), depth)


def called(rng, overload, depth):
    parts = [generated(rng, parameter.name, depth - 1) for parameter in overload.parameters]
    if overload.is_method:
        return f"({parts[0]}).{overload.name}({', '.join(parts[1:])})"
    if len(parts) == 2 and (overload.name == "in" or not overload.name[0].isalpha()):
        return f"({parts[0]} {overload.name} {parts[1]})"
    return f"{overload.name}({', '.join(parts)})"


def well_formed(rng):
    return f"cel.bind(v, {called(rng, rng.choice(OVERLOADS), rng.randint(1, 3))}, v == v)"


def mutated(rng):
    tokens = re.findall(r"\w+|\W", rng.choice([case for case in CASES if case["topic"] != "cost"])["expression"])
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(tokens))
        tokens[at : at + rng.randint(0, 2)] = [rng.choice([rng.choice(NOISE), rng.choice(tokens), ""])]
    return "".join(tokens)


def result_of(expression, view):
    try:
        return compile_selector(expression).matches(view)
    except (CompileError, EvaluationError) as error:
        return error


@pytest.mark.parametrize("make", [mutated, well_formed])
def test_any_text_gives_a_bool_or_a_located_error(make):
    rng, kinds = random.Random(4), set()
    for _ in range(1500):
        expression = make(rng)
        result = result_of(expression, rng.choice(list(DEVICES.values())))
        kinds.add(type(result))
        if not isinstance(result, bool):
            assert 0 <= result.position <= len(expression), expression
            assert "^ line" in str(result)
            assert "<class" not in str(result), expression
    assert kinds == {bool, CompileError, EvaluationError}


def test_the_package_has_no_way_to_turn_text_into_python():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in Path(planner.cel.__file__).parent.rglob("*.py")]
    names = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    assert "compile_selector" in names
    assert not names & {"eval", "exec", "compile", "getattr", "__import__", "import_module", "CompiledRunner"}
