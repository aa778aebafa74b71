"""The manual is run: its files are written, its commands typed, and its output looked for."""

import re
import sys
from pathlib import Path

import pytest

from milk_config import confresolve, procinfo, schema
from milk_pipes import graph
from milk_pipes.cli import pipeinit, pipes
from support import REPOSITORY, write_confdir

PAGES = {path.stem: path for path in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]}


def blocks(page):
    return re.findall(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```$', PAGES[page].read_text())


def loosely(line):
    """Pids, counts and times differ from run to run, and columns move with them."""
    return re.sub(r"\d+\.\d{5,}|\d{4}-[\dT.-]+Z|(?<=  )\d+\b", "N", line).split()


@pytest.mark.parametrize("page", [page for page in PAGES if any(kind != "sh" for kind, *_ in blocks(page))])
def test_a_page_does_what_it_says(embedded, page):
    typed, program = [], ""
    for number, (kind, title, text) in enumerate(blocks(page)):
        if title:
            (embedded.folder / title).parent.mkdir(parents=True, exist_ok=True)
            (embedded.folder / title).write_text(text)
        elif kind == "toml":
            assert confresolve(write_confdir(embedded.folder / f"part{number}-conf", text)).name == "demo"
        elif kind == "python":
            program += text
        elif kind == "console":
            typed += [step.splitlines() for step in re.split(r"(?m)^\$ ", text)[1:]]
    embedded.run(sys.executable, "-c", program)
    script = "exec 2>&1\n" + "".join(f"{command}\necho @@@\n" for command, *_ in typed)
    outputs = embedded.run("sh", "-ec", script).stdout.split("@@@\n")[:-1]
    for (_, *expected), output in zip(typed, outputs, strict=True):
        lines = map(loosely, output.splitlines())
        assert all(loosely(line) in lines for line in expected), output
    embedded.assert_cold()


def test_the_readme_shows_the_ao_example(embedded):
    drawn = graph(REPOSITORY / "examples/pipelines/aoloop-conf").render("mermaid")
    assert ("mermaid", "", f"{drawn}\n") in blocks("README")


def test_every_command_and_option_is_described():
    text = PAGES["commands"].read_text()
    for command in (*pipeinit.cli.commands.values(), *pipes.cli.commands.values()):
        options = [option for param in command.params for option in param.opts if option.startswith("--")]
        assert [word for word in (f"`{command.name}", *options) if word not in text] == []


def test_every_key_is_described():
    words = set(re.findall(r"\w+", PAGES["configuration"].read_text()))
    tables = (
        schema.TOP_LEVEL,
        schema.UNIT,
        schema.HOOK,
        schema.STREAM,
        schema.DATALOAD,
        schema.READY,
        schema.GUARD,
    )
    keys = {key for table in tables for key in table.keys} | {key.split(".")[1] for key in procinfo.PROCINFO}
    assert keys - words == set()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        text = (PAGES[page].parent / file if file else PAGES[page]).read_text()
        assert not anchor or re.search(rf"(?mi)^#+ {anchor.replace('-', ' ')}$", text)


def test_the_demo_closes_the_loop_and_leaves_nothing(embedded):
    if not Path(sys.prefix, "installed").exists():
        pytest.skip("needs an environment that scripts/setup made")
    output = embedded.run("env", f"VENV={sys.prefix}", REPOSITORY / "scripts/demo").stdout
    open_loop, closed = map(float, re.findall(r"out.rms -p aosim\n(.*)", output))
    assert closed < open_loop / 5
    assert re.search(r"loop: open\nlast trip: .*aosim/sensor has died", output)
    assert "release   aosim" in output
    assert not list(embedded.tmux_dir.glob("tmp.*"))
