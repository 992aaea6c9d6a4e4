"""Tells whether a change edits code that a first build on this target may not use."""

import ast
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field

from jinja2 import nodes

from ciguard.canonical.jinja import canonical_template, canonical_value, dump
from ciguard.canonical.sql import canonical_sql
from ciguard.canonical.sql_tokens import Unprovable, engine_of
from ciguard.jinja.flow import (
    assignments_behind,
    names_derived_from,
    names_in,
    tests_of,
    tree_of,
    with_callers,
)
from ciguard.jinja.parsing import descendants, strings_in
from ciguard.jinja.reads import Reads, reads_of_tree, reads_of_value
from ciguard.jinja.sql_shape import SqlShape, ctes_in, sql_in
from ciguard.model.graph import inlined_parents, table_parents
from ciguard.model.project import Macro, Node, Project
from ciguard.selection.analysis import Analyzer
from ciguard.selection.written_config import written_relation

_LATER_CONFIG = (
    *("unique_key", "incremental_strategy", "incremental_predicates", "predicates", "partitions"),
    *("merge_update_columns", "merge_exclude_columns", "lookback", "batch_size", "begin"),
    *("matched_condition", "not_matched_condition", "not_matched_by_source_condition"),
    *("not_matched_by_source_action", "skip_matched_step", "skip_not_matched_step"),
    *("strategy", "check_cols", "updated_at", "hard_deletes", "invalidate_hard_deletes"),
)
_RENDERED_CONFIG = ("pre-hook", "post-hook", "sql_header")
# Jinja learns from these whether the run is a first one.
_ASKS_ABOUT_RUN = frozenset({"is_incremental", "should_full_refresh", "FULL_REFRESH"})
_LOOKS_UP_TABLE = frozenset({"load_relation", "load_cached_relation", "get_relation"})
# dbt calls macros with such names to add rows to a table that exists.
_MERGES = re.compile(r"incremental|merge|snapshot|insert_overwrite|delete_insert")


@dataclass(frozen=True)
class Seen:
    """What the comparisons of first builds have shown. Names are in lower case."""

    # The node's own columns, whose values are the same on both sides.
    same: Set[str] = frozenset()
    # Its parents' columns whose values differ.
    differing: Set[str] = frozenset()


_NOTHING_SEEN = Seen()


@dataclass
class _Unused:
    """The code of one side that a first build on this target may not use."""

    code: list[object] = field(default_factory=list)
    # The words of its SQL, among which are the columns that it reads.
    words: set[str] = field(default_factory=set)
    # Where its tags lie in the node's SQL, as `SqlShape` gives it.
    landmarks: list[str] = field(default_factory=list)
    places: list[tuple[int, int]] = field(default_factory=list)

    def differs_from(self, old: "_Unused", seen: Seen) -> bool:
        is_moved = self.landmarks == old.landmarks and self.places != old.places
        return self.code != old.code or is_moved or bool(self.words & (seen.differing - seen.same))


def edits_incremental_branch(
    head: Project, base: Project, node: Node, old: Node, seen: Seen = _NOTHING_SEEN
) -> bool:
    """Whether the edit lies, at least in part, in what a first run does not use."""
    if not node.keeps_rows:
        return False
    return _later_code(head, node, seen).differs_from(_later_code(base, old, seen), seen)


def edits_target_branch(
    head: Project, base: Project, node: Node, old: Node, seen: Seen = _NOTHING_SEEN
) -> bool:
    """Whether the edit lies, at least in part, in code that depends on the target."""
    for parent_id in base.nodes.keys() & table_parents(head, node):
        if head.nodes[parent_id].kind == "source":
            now, before = (written_relation(side.nodes[parent_id]) for side in (head, base))
            if now != before and reads_of_value([now, before]).branches_on_target:
                return True
    return _target_code(head, node, seen).differs_from(_target_code(base, old, seen), seen)


def _target_code(project: Project, node: Node, seen: Seen) -> _Unused:
    if node.language != "sql":
        return _Unused()
    branches = _Branches(Analyzer(project), node, {"target"})
    return branches.describe(seen) if branches.choose_by_target() else _Unused()


def _later_code(project: Project, node: Node, seen: Seen) -> _Unused:
    """Describes all that only the later runs of a node use."""
    analyzer = Analyzer(project)
    if node.language == "python":
        unused = _Unused([*_python_branches(node.code)])
    else:
        unused = _Branches(analyzer, node, _ASKS_ABOUT_RUN).describe(seen)
    unused.code.append(_later_config(node) if node.keeps_rows else {})
    analysis = analyzer.analysis(node)
    for macro_id in sorted(set(analysis.whole.named("macro")) - set(analysis.body.named("macro"))):
        macro = project.macros[macro_id]
        if _MERGES.search(macro.name):
            unused.code.append(canonical_template(macro.code))
    return unused


def _later_config(node: Node) -> dict[str, object]:
    keys = list(_LATER_CONFIG)
    if node.config.get("incremental_strategy") in ("insert_overwrite", "microbatch"):
        keys += ["partition_by", "event_time"]
    config: dict[str, object] = {}
    for key in keys:
        value = node.config.get(key)
        if value in (None, False, [], "") or (key == "lookback" and value == 1):
            continue
        # A list of one column means the same as the column, and the order of a list does not count.
        items = value if isinstance(value, list) else [value]
        config[key] = sorted(repr(canonical_value(item)) for item in items)
    return config


class _Branches:
    """The parts of a node's Jinja that depend on one of the names in `asking`."""

    def __init__(self, analyzer: Analyzer, node: Node, asking: Set[str]) -> None:
        self._project = analyzer.project
        self._walker = analyzer.walker(node.package)
        hooks = [node.config.get(key) for key in _RENDERED_CONFIG]
        texts = [node.code, *strings_in(hooks)]
        inlined = [parent.code for parent in inlined_parents(self._project, node)]
        self._inlined = list(map(tree_of, inlined))
        # An ephemeral parent's branches on the target become the node's own. It has no later runs.
        texts += inlined if "target" in asking else []
        macros, variables = self._follow(reads_of_value(texts))
        # dbt renders a var's value where it is read.
        texts += [text for text in strings_in(list(variables.values())) if "{" in text]
        self._trees = [tree_of(text) for text in (*texts, *(macro.code for macro in macros))]
        self._askers = with_callers(macros, asking)

    def choose_by_target(self) -> bool:
        """Say whether any of it makes a choice. To print the target's schema is none."""
        for tree in self._trees:
            signals = names_derived_from(tree.body, self._askers)
            for part in descendants(tree.body):
                if isinstance(part, nodes.If | nodes.CondExpr) and names_in(part.test) & signals:
                    return True
        return any(reads_of_tree(tree.body).branches_on_target for tree in self._trees)

    def describe(self, seen: Seen) -> _Unused:
        described: list[object] = []
        read_sql: list[str] = []
        for tree in self._trees:
            signals = names_derived_from(tree.body, self._askers | _table_lookups(tree.body))
            for part, is_skipped in _later_parts(tree.body, signals):
                # A macro that asks has later parts of its own, and a first run uses the rest of it.
                inputs, sql = self._inputs(part, tree, set() if is_skipped else self._askers)
                described.append((_canonical(part, self._project), inputs))
                read_sql.append(sql)
        if not described:
            return _Unused()
        adapter = self._project.adapter
        unread = list(ctes_in(self._trees, adapter))
        while read := [cte for cte in unread if cte.is_named_in(" ".join(read_sql))]:
            unread = [cte for cte in unread if cte not in read]
            for cte in read:
                inputs, sql = self._inputs(cte.parts, nodes.Template(self._trees), set())
                described.append((dump(cte.parts), inputs))
                read_sql.append(sql)
        words = _words(" ".join(read_sql))
        described.append(self._unseen_columns(words, seen))
        own = self._trees[0].body
        shape = SqlShape(own, adapter)
        places = shape.places_of(names_derived_from(own, self._askers))
        return _Unused(described, words, shape.landmarks(), list(places))

    def _unseen_columns(self, words: set[str], seen: Seen) -> set[str]:
        """Describe the columns among these words that are worked out here and then dropped.

        The words of their own SQL are added, since the branch reads those through them.
        """
        unread = []
        for tree in (self._trees[0], *self._inlined):
            for name, parts in SqlShape(tree.body, self._project.adapter).aliases():
                if name not in seen.same:
                    unread.append((name, parts, tree))
        described = set()
        while read := [column for column in unread if column[0] in words]:
            unread = [column for column in unread if column[0] not in words]
            for _, parts, tree in read:
                inputs, sql = self._inputs(parts, tree, set())
                described.add(repr((dump(parts), inputs)))
                words |= _words(sql)
        return described

    def _inputs(
        self, part: Sequence[nodes.Node], tree: nodes.Template, ignored_macros: Set[str]
    ) -> tuple[object, str]:
        """Describe the assignments, macros and vars behind a part, and give the SQL of them all."""
        behind = assignments_behind(tree.body, names_in(*part))
        called, variables = self._follow(reads_of_tree([*behind, *part]))
        codes = [macro.code for macro in called if macro.name not in ignored_macros]
        sql = sql_in([*part, *behind, *map(tree_of, codes)], self._project.adapter)
        inputs = (dump(behind), list(map(canonical_template, codes)), variables)
        return inputs, " ".join([sql, *strings_in(list(variables.values()))])

    def _follow(self, reads: Reads) -> tuple[list[Macro], dict[str, object]]:
        """The macros other than dbt's, and the values of the vars, that these reads lead to."""
        found, values = self._walker.follow(reads), self._walker.context.vars
        macros = [self._project.macros[macro_id] for macro_id in sorted(found.named("macro"))]
        return macros, {name: values[name] for name in sorted(found.named("var"))}


def _words(sql: str) -> set[str]:
    return set(re.findall(r"\w+", sql.lower()))


def _table_lookups(statements: Sequence[nodes.Node]) -> set[str]:
    """The calls with which a template may find out whether its own table exists."""
    found: set[str] = set()
    for part in descendants(statements):
        if isinstance(part, nodes.Call) and "this" in names_in(part):
            found |= names_in(part.node) & _LOOKS_UP_TABLE
    return found


def _later_parts(
    statements: Sequence[nodes.Node], signals: Set[str]
) -> Iterator[tuple[Sequence[nodes.Node], bool]]:
    """Yield each piece that depends on the signals, and whether a run may skip it altogether."""
    for position, statement in enumerate(statements):
        if not names_in(statement) & signals:
            continue
        if isinstance(statement, nodes.If) and names_in(*tests_of(statement)) & signals:
            yield _later_branch(statement), True
            jumps = statement.find(nodes.Break) or statement.find(nodes.Continue)
            if jumps or "return" in names_in(statement):
                yield statements[position + 1 :], True
        elif isinstance(statement, nodes.Output):
            for part in statement.nodes:
                if names_in(part) & signals:
                    yield [nodes.Output([part])], isinstance(part, nodes.CondExpr)
        elif isinstance(statement, nodes.If | nodes.For | nodes.Macro | nodes.AssignBlock):
            for name, content in statement.iter_fields():
                if name in ("body", "elif_", "else_"):
                    yield from _later_parts(content, signals)
                elif name in ("test", "iter", "defaults") and content:
                    yield [nodes.Output(content if isinstance(content, list) else [content])], False
        else:
            yield [statement], False


def _later_branch(branching: nodes.If) -> Sequence[nodes.Node]:
    """What of an `if` a first run skips. Where that is not plain, it is the whole `if`."""
    match branching.test:
        case nodes.Call(node=nodes.Name(name="is_incremental")):
            return branching.body
        case nodes.Not(node=nodes.Call(node=nodes.Name(name="is_incremental"))):
            if not branching.elif_:
                return branching.else_
    return [branching]


def _canonical(part: Sequence[nodes.Node], project: Project) -> str:
    try:
        return canonical_sql(part, engine_of(project.adapter), tags_closed=True)
    except Unprovable:
        return dump(part)


def _python_branches(code: str) -> list[str]:
    """Describes the branches on `dbt.is_incremental`, and the helpers and constants they name."""
    if "is_incremental" not in code:
        return []
    tree = ast.parse(code.removeprefix("\ufeff"))
    branches = []
    for part in ast.walk(tree):
        if isinstance(part, ast.If | ast.IfExp) and "is_incremental" in ast.dump(part.test):
            branches.append(part)
    described = [ast.dump(branch) for branch in branches]
    is_plain = "".join(described).count("is_incremental") == ast.dump(tree).count("is_incremental")
    if not is_plain or "Return(" in "".join(described):
        return [ast.dump(tree)]
    for part in ast.walk(tree):
        if isinstance(part, ast.FunctionDef):
            name = part.name
        elif isinstance(part, ast.Assign) and isinstance(part.value, ast.Constant):
            name = ast.unparse(part.targets[0])
        else:
            continue
        if any(f"Name(id={name!r}" in ast.dump(branch) for branch in branches):
            described.append(ast.dump(part))
    return described
