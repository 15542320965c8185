"""The `decomps` command."""

import click

import decomps
from decomps.cli import audit, check, explain, fuzz, lower, probe, ship, tune


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(decomps.__version__)
def cli() -> None:
    """Lower PyTorch programs to Core ATen, and find out whether the result is right.

    Exit status: 0 if all is well, 1 for a finding, 2 for misuse.
    """


for _command in (check.check, lower.lower, ship.ship, probe.probe, fuzz.fuzz, tune.tune):
    cli.add_command(_command)
for _command in (explain.explain, explain.ops, audit.audit):
    cli.add_command(_command)


def main() -> None:
    cli(prog_name="decomps")
