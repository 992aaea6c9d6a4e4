"""How the statements of a template, and the macros that it calls, depend on each other."""

import re
from collections.abc import Iterable, Set

from jinja2 import nodes

from ciguard.jinja.parsing import descendants, parse
from ciguard.jinja.reads import reads_of_tree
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


def assignments_behind(statements: Iterable[nodes.Node], names: Set[str]) -> list[nodes.Node]:
    """The assignments of a template on which these variables depend."""
    assignments = [part for part in descendants(statements) if isinstance(part, _ASSIGNMENTS)]
    wanted = set(names)
    while True:
        found: list[nodes.Node] = [part for part in assignments if _assigned_names(part) & wanted]
        if names_in(*found) <= wanted:
            return found
        wanted |= names_in(*found)


def names_derived_from(statements: Iterable[nodes.Node], names: Set[str]) -> set[str]:
    """These names, and the variables of a template that depend on them."""
    assignments = [part for part in descendants(statements) if isinstance(part, _ASSIGNMENTS)]
    derived = set(names)
    count = -1
    while count != len(derived):
        count = len(derived)
        for assignment in assignments:
            if names_in(assignment) & derived:
                derived |= _assigned_names(assignment)
    return derived


def with_callers(macros: Iterable[Macro], names: Set[str]) -> set[str]:
    """These names, and those of the macros that use them, directly or not."""
    uses = []
    for macro in macros:
        tree = tree_of(macro.code)
        # A dispatched macro is called without its adapter's prefix.
        own_names = {macro.name, macro.dispatched_name}
        uses.append((own_names, reads_of_tree(tree.body).words | names_in(tree)))
    found = set(names)
    count = -1
    while count != len(found):
        count = len(found)
        for own_names, used in uses:
            if used & found:
                found |= own_names
    return found
