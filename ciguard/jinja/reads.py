"""What one template reads from dbt's context, in every branch."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from jinja2 import nodes

from ciguard.jinja.parsing import (
    called_name,
    callee_name,
    descendants,
    has_jinja,
    parse,
    strings_in,
)
from ciguard.model.project import Ref

# Within a name, this mark stands for a computed part. Alone, it stands for the whole object.
ANY = "*"
_GETTERS = ("get", "require", "has_var")
_WHOLE = ("items", "values", "copy", *_GETTERS)
_WORD_AND_ATTRIBUTE = re.compile(r"(\w+)(?=\.(\w+)|)")
_REF_CALL = re.compile(
    r"""\b(ref|source)\(\s*["']([^"']+)["']\s*(?:,\s*["']([^"']+)["']\s*)?"""
    r"""(?:,\s*v(?:ersion)?\s*=\s*["']?([\w.]+)["']?\s*)?\)"""
)
# This attribute of `target` is the same on every target of a project.
_FIXED_BY_ADAPTER = "type"


@dataclass
class Reads:
    """What some Jinja reads itself, without following the macros that it calls."""

    # Each use is a name of the context and a key taken from it, such as ("var", "scale").
    uses: set[tuple[str, str]] = field(default_factory=set)
    # Each dispatch is a macro's name, and the namespace in which `adapter.dispatch` looks for it.
    dispatches: set[tuple[str, str | None]] = field(default_factory=set)
    refs: set[Ref] = field(default_factory=set)
    # Attribute names and string constants are all that code can take from an object it is given.
    words: set[str] = field(default_factory=set)
    # Each pair names a macro, and the object (`model` or `config`) that is handed to it whole.
    handed: set[tuple[str, str]] = field(default_factory=set)
    branches_on_target: bool = False

    def add(self, other: "Reads") -> None:
        self.uses |= other.uses
        self.dispatches |= other.dispatches
        self.refs |= other.refs
        self.words |= other.words
        self.handed |= other.handed
        self.branches_on_target |= other.branches_on_target


@lru_cache(maxsize=16384)
def reads_of(template: str) -> Reads:
    """Find what a template reads. The result is cached and shared, so it must not be changed."""
    statements = parse(template)
    if statements is None:
        return skim(template)
    return reads_of_tree(statements)


def reads_of_tree(statements: Iterable[nodes.Node]) -> Reads:
    reader = _TreeReader()
    reader.block(statements, frozenset())
    return reader.reads


def reads_of_value(value: Any) -> Reads:
    """Find what a config value or an argument reads, since dbt may render its strings."""
    reads = Reads()
    for text in strings_in(value):
        if has_jinja(text):
            reads.add(reads_of(text))
    return reads


def skim(text: str) -> Reads:
    """Find at least what `reads_of` finds, from the words alone and many times faster."""
    reads = Reads(refs=set(refs_in(text)))
    for word, attribute in set(_WORD_AND_ATTRIBUTE.findall(re.sub(r"\\[nrt]", " ", text))):
        reads.words.add(word)
        is_whole = not attribute or attribute in _WHOLE
        reads.uses.add((word, ANY if is_whole else attribute))
    if "dispatch" in reads.words:
        reads.dispatches.add((ANY, ANY))
    return reads


def refs_in(text: str) -> Iterator[Ref]:
    """Yield the literal calls in a YAML value such as `ref('orders')`, or in Python."""
    for function, first, second, version in _REF_CALL.findall(text):
        arguments = (first, second) if second else (first,)
        yield Ref(function, arguments, version or None)


def _name_pattern(node: nodes.Node | None) -> str:
    """Spell a name as far as it is known, so that `'tax_' ~ country` gives `tax_*`."""
    if isinstance(node, nodes.Const):
        return str(node.value)
    if isinstance(node, nodes.Concat | nodes.Add):
        return re.sub(r"\*+", ANY, "".join(map(_name_pattern, node.iter_child_nodes())))
    return ANY


def _argument(call: nodes.Call, position: int, *names: str) -> nodes.Node | None:
    """Find a call's argument by position or name, or else the `*` or `**` that may hold it."""
    if len(call.args) > position:
        return call.args[position]
    for keyword in call.kwargs:
        if keyword.key in names:
            return keyword.value
    return call.dyn_args or call.dyn_kwargs


def _optional_pattern(node: nodes.Node | None) -> str | None:
    return None if node is None else _name_pattern(node)


def _lookup(node: nodes.Node) -> tuple[nodes.Node, str] | None:
    """Give the object and the key of `a.b`, `a['b']` or `a.get('b')`."""
    match node:
        case nodes.Getattr() if node.attr in _WHOLE:
            return node.node, ANY
        case nodes.Getattr():
            return node.node, node.attr
        case nodes.Getitem():
            return node.node, _name_pattern(node.arg)
        case nodes.Call(node=nodes.Getattr() as method) if method.attr in _GETTERS:
            return method.node, _name_pattern(_argument(node, 0, "name"))
    return None


def _bound_by(node: nodes.Node) -> frozenset[str]:
    """Give the names that an assignment or a loop binds, from the part before `=` or `in`."""
    return frozenset(part.name for part in descendants([node]) if isinstance(part, nodes.Name))


class _TreeReader:
    """Walks a syntax tree and records what it reads.

    In each method, `local` holds the names that surely do not come from dbt's context there.
    """

    def __init__(self) -> None:
        self.reads = Reads()
        self._open_conditions = 0

    def block(self, statements: Iterable[nodes.Node], local: frozenset[str]) -> None:
        for statement in statements:
            self._visit(statement, local)
            if isinstance(statement, nodes.Assign | nodes.AssignBlock):
                local |= _bound_by(statement.target)

    def _visit(self, node: nodes.Node, local: frozenset[str]) -> None:
        if isinstance(node, nodes.Macro | nodes.CallBlock):
            self.block(node.iter_child_nodes(exclude=("args", "body")), local)
            self.block(node.body, local | {argument.name for argument in node.args})
        elif isinstance(node, nodes.For):
            self.block([node.iter, *node.else_], local)
            in_loop = local | _bound_by(node.target)
            if node.test:
                self._visit(node.test, in_loop)
            self.block(node.body, in_loop)
        elif isinstance(node, nodes.If | nodes.CondExpr):
            self._open_conditions += 1
            self._visit(node.test, local)
            self._open_conditions -= 1
            self._parts(node, local, skip="test")
        elif isinstance(node, nodes.Output):
            # Printing an attribute of `target`, such as its name, is no branch.
            self.block([part for part in node.nodes if not _is_target_attribute(part)], local)
        elif isinstance(node, nodes.Const) and isinstance(node.value, str):
            self.reads.words.add(node.value)
            self.reads.add(reads_of_value(node.value))
        elif not self._took_from_context(node, local):
            self._parts(node, local)

    def _parts(self, node: nodes.Node, local: frozenset[str], skip: str = "") -> None:
        """Read each field of the node, except `skip`, as a block of its own."""
        for name, value in node.iter_fields():
            if name == skip:
                continue
            if isinstance(value, nodes.Node):
                self._visit(value, local)
            elif isinstance(value, list):
                self.block([part for part in value if isinstance(part, nodes.Node)], local)

    def _took_from_context(self, node: nodes.Node, local: frozenset[str]) -> bool:
        """Record a name, a lookup or a call, and say whether all of the node has then been read."""
        if isinstance(node, nodes.Name):
            if node.ctx == "load" and node.name not in local:
                self._use(node.name, ANY)
            return True
        if lookup := _lookup(node):
            owner, key = lookup
            self.reads.words.add(key)
            if name := _context_name(owner, local):
                self._use(name, key)
                self._parts(node, local, skip="node")
                return True
        return isinstance(node, nodes.Call) and self._call(node, local)

    def _call(self, call: nodes.Call, local: frozenset[str]) -> bool:
        """Record a call that dbt gives a meaning, and say whether all of it has then been read."""
        name = called_name(call)
        callee = callee_name(call)
        if callee in ("ref", "source", "function"):
            self._ref(call, callee)
        if name in ("var", "env_var") and name not in local:
            self._use(name, _name_pattern(_argument(call, 0, "var_name", "var")))
        elif name == "config" and name not in local:
            self._use(name, "()")
        elif callee == "dispatch" and not name:
            namespace = _argument(call, 1, "macro_namespace")
            macro = _name_pattern(_argument(call, 0, "macro_name"))
            self.reads.dispatches.add((macro, _optional_pattern(namespace)))
        else:
            return name is not None and self._hands_over(call, name, local)
        self._parts(call, local, skip="node")
        return True

    def _hands_over(self, call: nodes.Call, macro_name: str, local: frozenset[str]) -> bool:
        """Record a call that is given the whole of `model` or `config`, and say if it is one."""
        names = {"model", "config"} - local
        handed = [part for part in call.args if isinstance(part, nodes.Name) and part.name in names]
        if handed:
            self.reads.handed.update((macro_name, argument.name) for argument in handed)
            self.block([part for part in call.iter_child_nodes() if part not in handed], local)
        return bool(handed)

    def _ref(self, call: nodes.Call, function: str) -> None:
        """Record a `ref`, `source` or `function` call, unless a name in it is computed."""
        arguments = tuple(map(_name_pattern, call.args))
        if arguments and ANY not in "".join(arguments):
            version = _optional_pattern(_argument(call, 2, "v", "version"))
            self.reads.refs.add(Ref(function, arguments, version))

    def _use(self, name: str, key: str) -> None:
        if name in ("context", "builtins") and ANY not in key:
            name, key = key, ANY
        self.reads.uses.add((name, key))
        if name == "target" and key != _FIXED_BY_ADAPTER:
            self.reads.branches_on_target |= self._open_conditions > 0 or key in ("name", ANY)


def _context_name(node: nodes.Node, local: frozenset[str]) -> str | None:
    """Give the name of dbt's context that an expression is. `model.config` counts as `config`."""
    if isinstance(node, nodes.Name) and node.name not in local:
        return node.name
    match _lookup(node):
        case nodes.Name(name="model"), "config" if "model" not in local:
            return "config"
    return None


def _is_target_attribute(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Getattr) and node.node == nodes.Name("target", "load")
