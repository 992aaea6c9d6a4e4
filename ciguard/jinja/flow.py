"""How the variables of a template, and the macros that it calls, depend on each other."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set

from jinja2 import nodes

from ciguard.jinja.parsing import descendants, parse
from ciguard.jinja.reads import reads_of_tree
from ciguard.model.graph import reachable
from ciguard.model.project import Macro

_ASSIGNMENTS = (nodes.Assign, nodes.AssignBlock, nodes.ExprStmt)
# All of a project's targets have one type, so a branch on it is the same in production.
_TARGET_TYPE = re.compile(r"""\btarget(?:\.type\b|\[['"]type['"]\]|\.get\(['"]type['"]\))""")


def tree_of(text: str) -> nodes.Template:
    """Parse a template. One that cannot be parsed is a single tag that names all its words."""
    text = _TARGET_TYPE.sub("target__type", text)
    statements = parse(text)
    if statements is None:
        names = [nodes.Name(word, "load") for word in re.findall(r"\w+", text)]
        return nodes.Template([nodes.Output([nodes.List([nodes.Const(text), *names])])])
    return nodes.Template(list(statements))


def names_in(*parts: nodes.Node) -> set[str]:
    """The variables, macros and attributes that these parts of a template name."""
    names = set()
    for part in descendants(parts):
        if isinstance(part, nodes.Name | nodes.NSRef):
            names.add(part.name)
        elif isinstance(part, nodes.Getattr):
            names.add(part.attr)
    return names


def _assigned_names(statement: nodes.Node) -> set[str]:
    """The variables that a `set` binds, or that a `do` may alter, as in `do items.append(1)`."""
    match statement:
        case nodes.Assign() | nodes.AssignBlock():
            return names_in(statement.target)
        case nodes.ExprStmt(node=nodes.Call(node=nodes.Getattr(node=nodes.Name(name=name)))):
            return {name}
    return set()


def _assignments(statements: Iterable[nodes.Node]) -> list[nodes.Node]:
    return [part for part in descendants(statements) if isinstance(part, _ASSIGNMENTS)]


def assignments_behind(statements: Iterable[nodes.Node], names: Set[str]) -> list[nodes.Node]:
    """The assignments of a template on which these variables depend."""
    assignments = _assignments(statements)
    wanted = _spread(names, [(_assigned_names(part), names_in(part)) for part in assignments])
    return [part for part in assignments if _assigned_names(part) & wanted]


def names_derived_from(statements: Sequence[nodes.Node], names: Set[str]) -> set[str]:
    """These names, and the variables of a template that depend on them."""
    links = [(names_in(part), _assigned_names(part)) for part in _assignments(statements)]
    for part in descendants(statements):
        if isinstance(part, nodes.If):
            tests = names_in(*tests_of(part))
            links += [(tests, _assigned_names(inner)) for inner in _assignments([part])]
    return _spread(names, links)


def tests_of(branching: nodes.If) -> list[nodes.Node]:
    return [branching.test, *(branch.test for branch in branching.elif_)]


def with_callers(macros: Iterable[Macro], names: Set[str]) -> set[str]:
    """These names, and those of the macros that use them, directly or not."""
    links = []
    for macro in macros:
        tree = tree_of(macro.code)
        used = reads_of_tree(tree.body).words | names_in(tree)
        # A dispatched macro is called without its adapter's prefix.
        links.append((used, {macro.name, macro.dispatched_name}))
    return _spread(names, links)


def _spread(names: Set[str], links: Iterable[tuple[set[str], set[str]]]) -> set[str]:
    """These names and all they lead to. Each name on a link's left leads to those on its right."""
    edges: dict[str, set[str]] = defaultdict(set)
    for sources, results in links:
        for source in sources:
            edges[source] |= results
    return reachable(names, edges.__getitem__)
