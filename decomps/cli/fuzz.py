"""`decomps fuzz`."""

import collections
import dataclasses
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from decomps.checking.text import printable
from decomps.cli import loading
from decomps.cli.console import Misuse, json_option, print_json, quietly, replacing
from decomps.cli.explain import matcher
from decomps.core.target import Target
from decomps.fuzzing.templates import FAMILIES

if TYPE_CHECKING:
    from decomps.fuzzing.execution import Outcome
    from decomps.fuzzing.program import Program

_PER_PROCESS = 20
_MOST_SCRIPTS = 5
"""Shrinking takes a dozen conversions or more, and many findings usually share a cause."""


@click.command()
@click.option(
    "--target",
    "name",
    metavar="NAME",
    required=True,
    help="A runtime, such as onnxruntime, executorch or iree; minimal; or a .json file.",
)
@click.option("--count", type=click.IntRange(min=1), default=100, show_default=True)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    help="That of the first program. Each further one has the next.",
)
@click.option(
    "--only",
    default="",
    metavar="PATTERN",
    help=f"Draw from these families of ops: {', '.join(FAMILIES)}.",
)
@click.option(
    "-o",
    "--output",
    metavar="FOLDER",
    type=click.Path(path_type=Path, file_okay=False),
    help="Write the scripts there, instead of printing them.",
)
@click.option("--jobs", type=click.IntRange(min=1), default=1, help="How many run side by side.")
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(min=0, min_open=True),
    default=120,
    show_default=True,
    help="For one program.",
)
@json_option
def fuzz(
    name: str,
    count: int,
    seed: int,
    only: str,
    output: Path | None,
    jobs: int,
    timeout: float,
    as_json: bool,
) -> None:
    """Run random programs of several ops on a target, and compare their results with eager's.

    A wrong result is a finding, and so is an error of the converter or the runtime. The first few
    findings are shrunk to short scripts.
    """
    from decomps.fuzzing.execution import Verdict

    if not (families := list(filter(matcher(only), FAMILIES))):
        raise Misuse(f"no family matches {only!r}. The families are {', '.join(FAMILIES)}.")
    counts, rows = collections.Counter[str](), []
    with quietly():
        target: Any = loading.target(name, runs=True)
        campaign = _Campaign(target, name, families, timeout, output)
        seeds = range(seed, seed + count)
        batches = [seeds[i : i + _PER_PROCESS] for i in range(0, count, _PER_PROCESS)]
        with ThreadPoolExecutor(jobs) as pool:
            try:
                for results in pool.map(campaign.run, batches):
                    counts.update(outcome.verdict for _, _, outcome in results)
                    rows += [campaign.report(*each) for each in results if each[2].problem]
                    click.echo(f"{counts.total()} of {count} programs", err=True)
            finally:
                pool.shutdown(cancel_futures=True)
    totals = {verdict: counts[verdict] for verdict in get_args(Verdict)}
    if as_json:
        print_json({"target": target.name, "counts": totals, "programs": rows})
    else:
        for row in rows:
            click.echo(printable("Seed {seed}, {verdict}: {problem}".format(**row)))
            if row["script"]:
                click.echo(f"  {row['file']}" if row["file"] else f"\n{row['script']}")
        click.echo(f"{target.name}: " + ", ".join(f"{n} {word}" for word, n in totals.items()))
    sys.exit(1 if counts["wrong"] or counts["failed"] or not counts["passed"] else 0)


@dataclasses.dataclass
class _Campaign:
    target: Target
    name: str
    """As the user gave it, for the scripts."""
    families: list[str]
    timeout: float
    folder: Path | None
    scripts: int = 0

    def run(self, seeds: range) -> "list[tuple[int, Program | None, Outcome]]":
        """Programs that pass are let go."""
        from decomps.fuzzing import execution, generation

        dtypes = [each for each in generation.DTYPES if each in self.target.dtypes]
        programs = [generation.generate(seed, dtypes, self.families) for seed in seeds]
        outcomes = execution.outcomes(self.target, programs, self.timeout)
        results = zip(seeds, programs, outcomes, strict=True)
        return [(seed, each if found.problem else None, found) for seed, each, found in results]

    def report(self, seed: int, program: Any, outcome: "Outcome") -> dict[str, Any]:
        from decomps.fuzzing import execution, scripts, shrinking

        text = file = None
        if outcome.verdict in ("wrong", "failed") and self.scripts < _MOST_SCRIPTS:
            self.scripts += 1
            program, outcome = shrinking.shrink(
                program, outcome, lambda p: execution.outcomes(self.target, [p], self.timeout)[0]
            )
            text = scripts.script(program, outcome, self.name)
        if text and self.folder:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise Misuse(f"cannot write {self.folder}: {error.strerror}") from error
            with replacing(path := self.folder / f"seed_{seed}.py") as scratch:
                scratch.write_text(text, encoding="utf-8")
            file = str(path)
        found = {"seed": seed, "verdict": outcome.verdict, "problem": outcome.problem}
        return found | {"script": text, "file": file}
