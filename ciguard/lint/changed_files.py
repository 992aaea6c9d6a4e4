"""Which of a change's files are linted and formatted, and doing that to them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from ciguard.backend.protocol import Backend
from ciguard.canonical.code import Prints
from ciguard.lint import RenderFor
from ciguard.lint.sqlfmt import uses_sqlfmt
from ciguard.model.facts import Facts, LintViolation
from ciguard.model.gaps import Why
from ciguard.model.plan import Change
from ciguard.model.progress import Progress
from ciguard.model.project import Node
from ciguard.redaction.messages import without_quoted_data
from ciguard.redaction.source_text import SourceTexts
from ciguard.selection.analysis import Analyzer
from ciguard.workspace.workspace import Workspace

# One of sqlfluff's fixes can make work for another, above all next to a Jinja tag.
_FORMAT_PASSES = 3
_SYNTAX_ERRORS = ("PRS", "LXR")


def nodes_to_lint(workspace: Workspace, change: Change) -> list[Node]:
    """The planned nodes whose own SQL file has changed, or all of them where old debt counts."""
    lints_all = change.base is None or workspace.settings.enforce == "all"
    nodes = []
    for node_id in change.plan.nodes:
        node = change.head.nodes[node_id]
        if node.has_own_sql_file and (lints_all or node.path in workspace.changes.paths):
            nodes.append(node)
    return nodes


def nodes_to_format(workspace: Workspace, change: Change) -> list[Node]:
    """The nodes to lint, less the unedited children, whose files the user has not touched."""
    if uses_sqlfmt(workspace.repository.root, workspace.project_dir):
        return []
    nodes = nodes_to_lint(workspace, change)
    if workspace.options.all:
        return nodes
    return [node for node in nodes if node.path in workspace.changes.paths]


def after_formatting(
    violations: list[LintViolation], formatted: Collection[Node]
) -> list[LintViolation]:
    """Stop recommending the formatter for what it has just left, which would lead in a circle."""
    paths = {node.path for node in formatted}
    remaining = []
    for violation in violations:
        if violation.path in paths and not violation.old:
            violation = replace(violation, formattable=False)
        remaining.append(violation)
    return remaining


@dataclass
class Formatted:
    """The files that the formatter has changed, and the nodes that it could not render."""

    paths: list[str] = field(default_factory=list)
    # These nodes may render once their parents are built.
    unrendered: list[Node] = field(default_factory=list)

    @property
    def notices(self) -> list[str]:
        return [f"Formatted {path}." for path in self.paths]


@dataclass
class ChangeLinter:
    """Lints and formats the files of a change.

    sqlfluff is slow to import, so each method imports it only once it has a file.
    """

    workspace: Workspace
    progress: Progress
    backend: Backend
    change: Change

    def querying(self, nodes: Sequence[Node]) -> list[str]:
        """The ids of the nodes whose templates read their parents. Others need no connection."""
        ids = []
        for node in nodes:
            body = self._analyzer.analysis(node).body
            if body.runs_queries or "get_columns_in_relation" in body.taken_from("adapter"):
                ids.append(node.id)
        return ids

    def lint(self, nodes: Sequence[Node], render_for: RenderFor) -> Facts:
        from ciguard.lint.config import Styles
        from ciguard.lint.violations import lint_nodes

        self.progress.phase("Linting")
        files = self.backend.head_files()
        styles = Styles(files.root, files.project_dir, self.change.head.adapter)
        learned = lint_nodes(nodes, render_for, styles, self._base_text)
        learned.lint = self._without_data(learned.lint)
        if self.backend.caveats().placeholders:
            self._excuse_placeholders(learned)
        return learned

    def format(self, nodes: Sequence[Node], render_for: RenderFor) -> Formatted:
        """Tidy the touched lines of the nodes' files, and again where that changed them."""
        from ciguard.lint.config import Styles
        from ciguard.lint.formatting import format_file
        from ciguard.lint.templating import render_nodes

        head, root = self.change.head, self.workspace.repository.root
        styles = Styles(root, self.workspace.project_dir, head.adapter)
        # A file of several snapshots is formatted with the care that any one of them needs.
        printing = {node.path for node in nodes if self._analyzer.analysis(node).prints == "open"}
        unnamed = [node for node in nodes if node.id not in self.change.plan.named]
        base_texts = {node.path: self._base_text(node) for node in unnamed}
        formatted = Formatted()
        for _ in range(_FORMAT_PASSES):
            sql_files, unchecked = render_nodes(nodes, render_for, styles)
            formatted.unrendered += [head.nodes[entry.node] for entry in unchecked if entry.node]
            nodes = []
            for sql_file in sql_files:
                path = sql_file.node.path
                prints: Prints = "open" if path in printing else "closed"
                if format_file(sql_file, root, head.adapter, prints, base_texts.get(path)):
                    nodes.append(sql_file.node)
                    if path not in formatted.paths:
                        formatted.paths.append(path)
        return formatted

    @cached_property
    def _analyzer(self) -> Analyzer:
        return Analyzer(self.change.head)

    def _base_text(self, node: Node) -> str | None:
        """The text that the node's file has on the base, or None if the file counts as new."""
        workspace = self.workspace
        if workspace.options.all:
            return None
        base, base_id = self.change.base, self.change.plan.base_ids.get(node.id)
        if base and base_id:
            path = base.nodes[base_id].path
        else:
            path = workspace.changes.renames.get(node.path, node.path)
        content = workspace.repository.read(workspace.base.commit, path)
        return content.decode("utf-8-sig", "replace") if content else None

    def _without_data(self, violations: list[LintViolation]) -> list[LintViolation]:
        """Cut sqlfluff's quotations of SQL into which a template may have put rows or a secret."""
        head = self.change.head
        sources = SourceTexts(head, self.workspace.secrets)
        source_of = cache(lambda node_id: sources.of_node(head.nodes[node_id]))
        safe = []
        for violation in violations:
            source, description = source_of(violation.node), violation.description
            if source.reads_rows or "env_var" in source.words:
                description = without_quoted_data(description, source)
            safe.append(replace(violation, description=description))
        return safe

    def _excuse_placeholders(self, learned: Facts) -> None:
        """List SQL as not linted if a placeholder for a variable may be why it does not parse."""
        excused = set()
        for violation in learned.lint:
            node = self.change.head.nodes[violation.node]
            is_unparsed = violation.code in _SYNTAX_ERRORS
            if is_unparsed and self._analyzer.analysis(node).body.taken_from("env_var"):
                excused.add(node.id)
        learned.lint = [violation for violation in learned.lint if violation.node not in excused]
        learned.unchecked += [Why.PLACEHOLDERS.gap(node_id) for node_id in sorted(excused)]
