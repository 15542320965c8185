"""Every example in the docs runs, and every link leads to a file and a heading.

The examples of a page run in order, in one new interpreter and an empty folder.
"""

import re
import shlex
import sys

import pytest
import torch

from tests.helpers import ROOT, needs, run_python
from tests.ops.torchvision import needs_torchvision
from tools import list_ops

BLOCK = re.compile(r"```(python|console)\n(.*?)```", re.DOTALL)
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [*MANUAL, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]


def as_python(kind, text):
    if kind == "python":
        return text
    commands = (shlex.split(line[2:]) for line in text.splitlines() if line.startswith("$ "))
    calls = (f"subprocess.run({[sys.executable, '-m', *words]}, check=True)" for words in commands)
    return "\n".join(["import subprocess", *calls])


def with_its_needs(page):
    marks = [needs_torchvision, pytest.mark.family("torchvision")]
    return pytest.param(page, marks=marks if "import torchvision" in page.read_text() else ())


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [with_its_needs(p) for p in MANUAL if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
    if ".onnx" in page.read_text():
        pytest.importorskip("onnxruntime")
    run_python(
        "\n".join(as_python(*block) for block in BLOCK.findall(page.read_text())), cwd=tmp_path
    )


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """GitHub's names for the headings: lower case, without punctuation, with hyphens for spaces."""
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        file = page.parent / path if path else page
        return file.exists() and (not anchor or anchor in anchors(file))

    return [link for link in re.findall(r"\]\(([^):]+)\)", prose(page)) if not resolves(link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `op`'s name\n```sh\n# comment\n```\n"
        "[a](#the-ops-name) [b](page.md#the-ops-name) [c](#comment) [d](page.md#no) [e](no.md)"
    )
    assert broken_links(page) == ["#comment", "page.md#no", "no.md"]


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="the list is made with 2.13")
def test_the_list_of_ops_is_current():
    assert list_ops.PAGE.read_text() == list_ops.render(), "run python tools/list_ops.py"


@pytest.mark.slow
@needs("onnxruntime")
def test_the_demo_shows_both_tables():
    output = run_python("import runpy; runpy.run_path('tools/demo.py', run_name='__main__')").stdout
    ours = re.findall(r"decomps.table\(\) gradient error (\S+) +ops left: none", output)
    assert [float(error) < 1e-4 for error in ours] == [True] * 3
    assert output.count("torch's table ") == 3
    assert "stock export    cannot convert" in output
    ours, eager = map(
        float, re.search(r"lower   score (\S+), and eager gives (\S+)", output).groups()
    )
    assert ours == pytest.approx(eager, abs=1e-3)
