"""The guides, followed on the example project, and the links of every page.

In a guide, a `console` block is run and a `diff` block is applied. The lines below a command, and
those of a block quote, must be real output. `...` stands for any text.
"""

import itertools
import re
import shlex
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from ciguard.cli import cli
from ciguard.scaffold.make import TARGETS
from tests.support import EXAMPLE, ROOT

GUIDES = [ROOT / "docs" / name for name in ("engineers.md", "analysts.md", "reviewers.md")]
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", EXAMPLE / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def inline(page):
    return [child for token in tokens(page) for child in token.children or []]


def assert_quotes(quoted, output):
    lines = [line.rstrip() for line in quoted.splitlines() if line.strip()]
    real = "\n".join(line.rstrip() for line in output.splitlines() if line.strip())
    parts = "\n".join(lines).replace("\n...\n", "\n...").split("...")
    pattern = "^" + ".*?".join(map(re.escape, parts)) + "$"
    assert not lines or re.search(pattern, real, re.DOTALL | re.MULTILINE), f"{quoted}\n{output}"


def apply(repo, diff):
    header, *lines = diff.splitlines()
    old = "\n".join(line[1:] for line in lines if not line.startswith("+"))
    new = "\n".join(line[1:] for line in lines if not line.startswith("-"))
    repo.edit(header.removeprefix("--- "), old, new)


def run(repo, command):
    program, *arguments = shlex.split(command)
    if program == "make":
        # make gives the arguments, so that ciguard can be forked, which spares importing dbt.
        return repo.ciguard(*repo.run("make", *arguments, "CIGUARD=echo").stdout.split())
    if program == "ciguard":
        return repo.ciguard(*arguments)
    return repo.run(program, *arguments)


def follow(repo, guide):
    """Take the guide's steps, and stop at each block quote to yield it."""
    lines = guide.read_text("utf-8").splitlines()
    for token in tokens(guide):
        if token.type == "blockquote_open":
            yield "\n".join(line[2:] for line in lines[slice(*token.map)])
        elif token.info == "diff":
            apply(repo, token.content)
        elif token.info == "console":
            for step in re.split(r"^\$ ", token.content, flags=re.MULTILINE)[1:]:
                command, _, quoted = step.partition("\n")
                ran = run(repo, command)
                assert ran.status == (1 if "\nFailed: " in quoted else 0), ran
                assert_quotes(quoted, ran.stderr + ran.stdout)


def test_the_guides_steps_give_the_output_that_they_quote(make_repo):
    repo = make_repo(EXAMPLE, branch=None)
    repo.delete("ciguard.yml")
    repo.commit()
    repo.dbt("seed", "--target", "prod")
    repo.dbt("run", "--target", "prod")

    for guide in GUIDES:
        repo.switch("main")
        for quote in follow(repo, guide):
            comment = repo.ciguard("check", "--format", "markdown").stdout
            assert_quotes(quote, comment)

    (quote,) = follow(repo, README)
    assert_quotes(quote, comment)
    assert "stg_payments" in repo.read("report.html")


@pytest.mark.parametrize("page", [README, *GUIDES], ids=lambda page: page.name)
def test_the_commands_that_a_guide_only_names_exist(page):
    text = page.read_text("utf-8")
    commands = re.findall(r"`ciguard ([a-z][^`]*)`", text)
    assert commands
    for name, *arguments in map(shlex.split, commands):
        cli.commands[name].make_context(name, arguments)
    for targets in re.findall(r"`make ([a-z ]+)", text):
        assert set(targets.split()) <= TARGETS.keys()


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    found = []
    for opening, heading in itertools.pairwise(tokens(page)):
        if opening.type == "heading_open":
            title = "".join(child.content for child in heading.children)
            found.append(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-"))
    repeats = {f"{name}-{number}" for name in found for number in range(1, found.count(name))}
    return set(found) | repeats


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for token in inline(page):
        address = token.attrs.get("href") or token.attrs.get("src")
        if not address or urlsplit(address).scheme:
            continue
        path, _, anchor = unquote(address).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(address)
    assert broken == []
