"""What a name under `[features]` stands for: a field, a wildcard such as `user.*`, or a function of them."""

import re
from enum import IntEnum
from typing import NamedTuple, Self

WILDCARD = "*"

_CALL = re.compile(r"([a-z]+)\((.*)\)")


class Function(IntEnum):
    NONE = 0
    LOWER = 1
    HOST = 2
    HOUR = 3
    WEEKDAY = 4
    DOT = 5


FUNCTIONS = {function.name.lower(): function for function in Function if function}


class Expression(NamedTuple):
    function: Function
    #: Dotted names, each of which may end in the wildcard. Only `dot` has two.
    arguments: tuple[str, ...]

    @classmethod
    def parse(cls, name: str) -> Self:
        """Whatever is not a well-formed call is a field's name, since a column may be called `sum(x)`."""
        call = _CALL.fullmatch(name)
        if call and (function := FUNCTIONS.get(call[1])):
            arguments = tuple(argument.strip() for argument in call[2].split(","))
            if all(arguments) and len(arguments) == (2 if function == Function.DOT else 1):
                return cls(function, arguments)
        return cls(Function.NONE, (name,))

    @property
    def reads_clock(self) -> bool:
        return self.function in (Function.HOUR, Function.WEEKDAY)

    @property
    def paths(self) -> tuple[str, ...]:
        """The plain fields that it reads. For `user.*` that is `user`; `user_*` has none to name."""
        whole = (argument.removesuffix(f".{WILDCARD}") for argument in self.arguments)
        return tuple(path for path in whole if not path.endswith(WILDCARD))

    def reads(self, field: str) -> bool:
        """Whether it reads this field, a part of it, or a map that holds it."""
        dotted = f"{field}."
        starts = (each[:-1] if each.endswith(WILDCARD) else f"{each}." for each in self.arguments)
        return any(dotted.startswith(start) or start.startswith(dotted) for start in starts)
