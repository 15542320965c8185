"""`decomps explain` and `decomps ops`."""

import fnmatch
import re
import textwrap
from collections.abc import Callable
from typing import Any

import click

from decomps.checking.text import Section
from decomps.cli import catalogue, loading
from decomps.cli.console import Misuse, json_option, print_json, print_section, quietly


def matcher(pattern: str) -> Callable[[str], bool]:
    """A pattern is searched for as a regular expression, and tried as a shell pattern."""
    pattern = pattern.removeprefix("torch.ops.").replace("::", ".")
    glob = re.compile(fnmatch.translate(pattern))
    try:
        regex = re.compile(pattern)
    except re.error as error:
        if not re.fullmatch(r"[\w.*?]+", pattern):
            raise Misuse(f"bad pattern {pattern!r}: {error}") from error
        regex = re.compile("(?!)")
    return lambda name: bool(regex.search(name) or glob.match(name))


def _print_policy(rows: list[dict[str, Any]]) -> None:
    heading = f"  {'Inductor policy:':<16}"
    if not rows:
        click.echo(f"{heading} not measured, so the backend does as stock Inductor does")
        return
    click.echo(f"{heading} the nearest row decides, a local one first; bfloat16 goes as float32")
    columns = [name for name in rows[0] if name not in ("ops", "scales")]
    cells = [
        ["-" if row[name] in (None, "") else str(row[name]) for name in columns] for row in rows
    ]
    print_section(Section("Measured for " + ", ".join(rows[0]["ops"]), columns, cells))


@click.command()
@click.argument("op")
@json_option
def explain(op: str, as_json: bool) -> None:
    """Show an op's schema, whose decomposition and meta apply, its policy, and its graph.

    OP is a name in any usual spelling: huber_loss, aten::huber_loss, aten.huber_loss.default.
    """
    with quietly():
        found = loading.overloads(op)
        wanted = [o for o in found if not any(a.is_out for a in o._schema.arguments)] or found
        explanations = [catalogue.explain(each) for each in wanted]
    if as_json:
        print_json({"overloads": explanations})
        return
    for each in explanations:
        click.echo(f"{each['op']}\n  schema:         {each['schema']}")
        click.echo(f"  Core ATen:      {'yes' if each['core'] else 'no'}")
        for kind in ("decomposition", "meta"):
            about = each[kind]
            click.echo(
                f"  {kind + ':':<16}{about['by']}" + (f" ({about['why']})" if about["why"] else "")
            )
            for detail in filter(None, (about.get("formula"), about["source"])):
                click.echo(textwrap.indent(detail, " " * 18))
        _print_policy(each["inductor_policy"])
        if each["graph"]:
            click.echo("  lowers to:\n" + textwrap.indent(each["graph"], "    "))


@click.command()
@click.argument("pattern", default="")
@json_option
def ops(pattern: str, as_json: bool) -> None:
    """List the ops that have a decomposition or a meta of ours, beside stock torch.

    PATTERN is a regular expression or a shell pattern. With one, ops that are not covered are
    listed too.
    """
    matches = matcher(pattern)
    with quietly():
        rows = [row for row in catalogue.coverage(everything=bool(pattern)) if matches(row["op"])]
    if not rows:
        raise Misuse(f"no op matches {pattern!r}")
    if as_json:
        print_json({"ops": rows})
    else:
        columns = ("op", "stock torch", "decomps", "meta")
        print_section(Section(f"{len(rows)} ops", columns, [[*row.values()] for row in rows]))
