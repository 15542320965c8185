"""`decomps probe`."""

import sys
from pathlib import Path

import click

from decomps.checking.progress import stage
from decomps.checking.text import printable
from decomps.cli import loading
from decomps.cli.console import (
    Misuse,
    json_option,
    print_json,
    quietly,
    replacing,
    require_writable,
)
from decomps.cli.explain import matcher


@click.command()
@click.argument("name", metavar="RUNTIME")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Where to write the measured ops. Default: the runtime's own file of ops.",
)
@click.option(
    "--only", default="", metavar="PATTERN", help="Measure these ops, and keep the others' rows."
)
@click.option(
    "--tests",
    default="",
    metavar="PATTERN",
    help="Take calls only from the operator tests of these names. That is quicker, but less sure.",
)
@json_option
def probe(name: str, output: Path | None, only: str, tests: str, as_json: bool) -> None:
    """Run every op on a runtime, and write down which calls give eager's results.

    The file is written again after each op. It is a finding if none of the ops runs.
    """
    is_measured, is_sampled = matcher(only), matcher(tests)
    with quietly():
        runtime = loading.runtime(name)
        require_writable(file := output or runtime.ops_file)
        from decomps.lowering import target_files
        from decomps.runtimes.probe import calls, measurement

        source = file if file.exists() else runtime.ops_file
        try:
            ops = dict(target_files.read(source).get("ops", {})) if source.exists() else {}
        except (ValueError, TypeError) as error:
            raise Misuse(f"{source} holds no measured ops: {error}") from error
        with stage("Recording calls from torch's operator tests"):
            chosen = {op: c for op, c in calls.collect(is_sampled) if is_measured(str(op))}
    if not chosen:
        raise Misuse(f"no op to measure matches {only!r}")
    kernels, rows = runtime.without_delegates(), []
    for op, own in chosen.items():
        with quietly():
            outcomes = measurement.measure(kernels, op, own)
            support = measurement.summarise(outcomes)
            support, on_hard_values = measurement.measure_hard_values(runtime, op, own, support)
        ops[str(op)] = support
        failures = [
            {"dtype": each.dtype, "traits": sorted(each.traits), "problem": each.problem}
            for each in (*outcomes, *on_hard_values)
            if each.problem
        ]
        rows.append({"op": str(op), "support": support, "failures": failures})
        click.echo(f"{op}: {support or 'missing'}", err=as_json)
        for each in () if as_json else failures:
            click.echo(printable("    {dtype} {traits}: {problem}".format(**each)))
        with replacing(file) as scratch:
            scratch.write_text(measurement.as_json(runtime, ops), encoding="utf-8")
    if as_json:
        print_json({"runtime": runtime.name, "written": str(file), "ops": rows})
    sys.exit(0 if any(row["support"] for row in rows) else 1)
