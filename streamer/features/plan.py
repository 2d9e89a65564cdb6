"""A feature definition as arrays, which is how the kernel takes it.

An *input* is a name and the way it is read. It is read once for an event, however many groups use it.
"""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I32, I64, U8, Array, records
from streamer.compiled.layout import NO_BYTES
from streamer.config.expressions import WILDCARD, Expression, Function
from streamer.config.features import FeatureSpec, Group
from streamer.events.hashing import hash_text
from streamer.events.paths import ROOT, Paths
from streamer.features.matching import END_OF_NAME
from streamer.features.rules import Rules
from streamer.features.words import character_table

#: An input's *use*: the way it is read. Format 1 takes categories as written, so "17.0" is not 17 there.
#: From WORDS on, even a scalar may give any number of words.
CATEGORICAL, CATEGORICAL_AS_WRITTEN, NUMERIC, WORDS, VECTOR = range(5)
#: The *form* of its name: only the field of that name; a dotted name, which may lead through lists; a
#: function of a field; a wildcard, with or without a function.
LITERAL, DOTTED, CALL, WILD = range(4)
#: The columns of a node: the node above it, and the size of its dotted name with a dot after it.
PARENT, NAME_SIZE = range(2)
#: The columns of a recipe: the group's seed, its number of inputs, and from `INPUTS` on their indexes.
SEED, INPUT_COUNT, INPUTS = range(3)


class Input(NamedTuple):
    #: The node of the name itself. A field of that very name counts before any other meaning.
    node: int
    use: int
    form: int
    #: A `Function`, and the nodes of its arguments. Without a function, `argument` is the field itself.
    function: int
    argument: int
    second_argument: int
    #: Where the argument's name is in `Plan.patterns`.
    pattern_start: int
    pattern_stop: int
    #: 1 if its values pass `respell`, as they do from format 3 on.
    respells: int


class Plan(NamedTuple):
    #: The tree of all wanted names, as `Paths` has it, and a row for each of its nodes.
    edges: I64
    keys: U8
    nodes: I64
    #: For each of `Rules.aliases`, the nodes of its two names.
    aliases: I64
    #: Records of `Input`.
    inputs: Array
    #: For each group, the inputs that its features are made of.
    recipes: I64
    #: The inputs' patterns and the dropped names, as `find_matches` takes them.
    patterns: U8
    dropped: U8
    #: The `character_table`, and the rows of `Rules.utc_offsets`.
    characters: I32
    utc_offsets: I64


#: The types of a plan's arrays, for `layout`.
_TABLE = np.zeros((0, 0), np.int64)
EXAMPLE_PLAN = Plan(
    edges=_TABLE,
    keys=NO_BYTES,
    nodes=_TABLE,
    aliases=_TABLE,
    inputs=records(Input, []),
    recipes=_TABLE,
    patterns=NO_BYTES,
    dropped=NO_BYTES,
    characters=np.zeros((0, 0), np.int32),
    utc_offsets=_TABLE,
)


def group_seed(group: Group) -> int:
    """The start of every hash of a group, so that one value in two fields gives two features."""
    return hash_text("\0".join([group.kind, *group.fields]))


def parse(name: str, rules: Rules) -> Expression:
    """In format 1, every name is a field's."""
    return Expression.parse(name) if rules.format > 1 else Expression(Function.NONE, (name,))


def new_plan(spec: FeatureSpec, rules: Rules) -> Plan:
    expressions = {name: parse(name, rules) for name in spec.fields}
    names = [*expressions, *(argument for each in expressions.values() for argument in each.arguments)]
    names += [name for pair in rules.aliases for name in pair]
    paths = Paths(names)
    recipes, used = _recipes(spec, rules)

    inputs = []
    patterns = b""
    for name, use in used:
        function, arguments = expressions[name]
        form = _form(expressions[name]) if rules.format > 1 else LITERAL
        start = len(patterns)
        patterns += (arguments[0][:-1] if form == WILD else f"{arguments[0]}.").encode()
        first, second = paths.node(arguments[0]), paths.node(arguments[-1])
        respells = rules.format > 2
        inputs.append(
            Input(paths.node(name), use, form, function, first, second, start, len(patterns), respells)
        )

    folds = any(each.function in (Function.LOWER, Function.HOST) for each in expressions.values())
    dropped = b"".join(f"{name}.".encode() + bytes([END_OF_NAME]) for name in rules.dropped)
    aliases = [[paths.node(name) for name in pair] for pair in rules.aliases]
    return Plan(
        edges=paths.edges,
        keys=paths.keys,
        nodes=_nodes(paths, names),
        aliases=np.array(aliases, np.int64).reshape(-1, 2),
        inputs=records(Input, inputs),
        recipes=recipes,
        patterns=np.frombuffer(patterns, np.uint8),
        dropped=np.frombuffer(dropped, np.uint8),
        characters=character_table() if spec.text or folds else np.zeros((0, 4), np.int32),
        utc_offsets=offsets_table(rules),
    )


def offsets_table(rules: Rules) -> I64:
    return np.array(rules.utc_offsets, np.int64).reshape(-1, 2)


def _recipes(spec: FeatureSpec, rules: Rules) -> tuple[I64, list[tuple[str, int]]]:
    """The recipes, and the name and use of each input that they refer to."""
    groups = spec.groups
    category = CATEGORICAL if rules.format > 1 else CATEGORICAL_AS_WRITTEN
    uses = {"categorical": category, "numeric": NUMERIC, "text": WORDS, "vector": VECTOR}
    # A crossed field is read as the first kind that [features] lists it under, or else as a category.
    use_in_crosses = {group.fields[0]: uses[group.kind] for group in reversed(groups) if group.kind in uses}
    inputs: dict[tuple[str, int], int] = {}
    recipes = np.zeros((len(groups), INPUTS + max(len(group.fields) for group in groups)), np.uint64)
    for recipe, group in zip(recipes, groups, strict=True):
        recipe[SEED] = group_seed(group)
        recipe[INPUT_COUNT] = len(group.fields)
        for column, name in enumerate(group.fields, INPUTS):
            use = uses.get(group.kind, use_in_crosses.get(name, category))
            recipe[column] = inputs.setdefault((name, use), len(inputs))
    return recipes.view(np.int64), list(inputs)


def _form(expression: Expression) -> int:
    argument = expression.arguments[0]
    if argument.endswith(WILDCARD) and expression.function != Function.DOT:
        return WILD
    if expression.function:
        return CALL
    return DOTTED if "." in argument else LITERAL


def _nodes(paths: Paths, names: list[str]) -> I64:
    nodes = np.zeros((len(paths), 2), np.int64)
    for name in names:
        parent = ROOT
        dotted = ""
        for part in name.split("."):
            dotted += f"{part}."
            node = paths.node(dotted[:-1])
            nodes[node] = parent, len(dotted.encode())
            parent = node
    return nodes
