"""Options that several commands take."""

from typing import Annotated

import typer

from ttbench.errors import InvalidInput

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Label = Annotated[
    list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="May be repeated.")
]


def parse_pairs(pairs: list[str] | None, flag: str = "--label") -> dict[str, str]:
    parsed = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise InvalidInput(f"{pair!r} is not KEY=VALUE", field=flag)
        parsed[key] = value
    return parsed
