"""The half of linting that needs dbt: render each file, and map the SQL back to its source."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from jinja2 import TemplateError
from sqlfluff.core import FluffConfig
from sqlfluff.core.errors import SQLFluffSkipFile, SQLTemplaterError
from sqlfluff.core.linter import RenderedFile
from sqlfluff.core.templaters import JinjaTemplater, TemplatedFile

from ciguard.lint import RenderFor
from ciguard.lint.config import LintSettings, Styles
from ciguard.model.errors import RenderError
from ciguard.model.gaps import Gap, Why
from ciguard.model.project import Node

_JINJA_TAG = re.compile(r"\{[{%#]")
_SNAPSHOT_TAG = re.compile(r"(\{%[-+]?)\s*(?:snapshot\s+\w+|(end)snapshot)\s*([-+]?%\})")


@dataclass(frozen=True)
class SqlFile:
    """A rendered SQL file, ready for sqlfluff's parser."""

    node: Node
    # These are the bytes on disk, with their byte order mark and their line endings.
    content: bytes
    rendered: RenderedFile
    settings: LintSettings


def render_nodes(
    nodes: Iterable[Node], render_for: RenderFor, styles: Styles
) -> tuple[list[SqlFile], list[Gap]]:
    """Render the user's own SQL files of these nodes, and list those that do not render."""
    # Several snapshots can share a file. Generic tests and snapshots written in YAML have none.
    by_path = {}
    for node in nodes:
        if node.kind in ("model", "snapshot", "test") and node.has_own_sql_file:
            by_path[node.path] = node
    sql_files, unchecked = [], []
    for node in by_path.values():
        if styles.ignores(node.path):
            continue
        try:
            sql_files.append(_render(node, styles, render_for))
        except (RenderError, SQLFluffSkipFile) as error:
            unchecked.append(Why.UNRENDERED.gap(node.id, error=error))
        except (TemplateError, SQLTemplaterError, UnicodeDecodeError) as error:
            unchecked.append(Why.UNREADABLE_TEMPLATE.gap(node.id, error=error))
    return sql_files, unchecked + _unknown_rules(sql_files)


def _without_snapshot_tags(template: str) -> str:
    """Turn a snapshot's tags, which dbt cuts out before Jinja sees them, into those of an `if`.

    That keeps their whitespace control.
    """

    def as_if_tag(tag: re.Match[str]) -> str:
        opening, is_end, closing = tag.groups()
        statement = "endif" if is_end else "if true"
        return f"{opening} {statement} {closing}"

    return _SNAPSHOT_TAG.sub(as_if_tag, template)


def plain_text(text: str) -> str:
    """The text without a byte order mark, and with Unix line endings."""
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))


def _render(node: Node, styles: Styles, render_for: RenderFor) -> SqlFile:
    content = (styles.root / node.path).read_bytes()
    text = plain_text(content.decode())
    settings = styles.for_file(node.path, text)
    config = settings.config
    limit = config.get("large_file_skip_byte_limit")
    if limit and len(text.encode()) > limit:
        raise SQLFluffSkipFile(
            f"it is larger than sqlfluff's large_file_skip_byte_limit of {limit} bytes"
        )
    if not text or _JINJA_TAG.search(text):
        # This is the file as dbt renders it, then with such other branches as sqlfluff can reach.
        templater = _DbtTemplater(render_for(node.id))
        found = templater.process_with_variants(in_str=text, fname=node.path, config=config)
        variants = [file for file, _ in islice(found, max(config.get("render_variant_limit"), 1))]
    else:
        variants = [TemplatedFile(text, node.path)]
    rendered = RenderedFile(variants, [], config, {}, node.path, "utf-8", text)
    return SqlFile(node, content, rendered, settings)


class _DbtTemplater(JinjaTemplater):
    """sqlfluff's tracing of Jinja, over the rendering that dbt does."""

    # The name tells sqlfluff which section of the settings to read.
    name = "dbt"

    def __init__(self, render: Callable[[str], str]) -> None:
        super().__init__()
        self._render = render

    def process(
        self, *, in_str: str, fname: str, config: FluffConfig | None = None, **_: Any
    ) -> tuple[TemplatedFile, list[SQLTemplaterError]]:
        try:
            raw_slices, slices, sql = self.slice_file(
                in_str, lambda template: self._render(_without_snapshot_tags(template)), config
            )
            return TemplatedFile(in_str, fname, sql, slices, raw_slices), []
        # sqlfluff's tracing of the template gives up with these.
        except (ValueError, AssertionError, IndexError) as error:
            raise SQLFluffSkipFile(f"sqlfluff cannot follow its Jinja: {error}") from error


def _unknown_rules(sql_files: Iterable[SqlFile]) -> list[Gap]:
    """List each rule that checks nothing, since it is misspelt or its plugin is not installed."""
    unknown = set()
    for sql_file in sql_files:
        for name in sql_file.settings.config.get("rule_allowlist"):
            if not fnmatch.filter(sql_file.settings.rules.reference_map, name):
                unknown.add(name)
    return [Why.UNKNOWN_LINT_RULE.gap(name=name) for name in sorted(unknown)]
