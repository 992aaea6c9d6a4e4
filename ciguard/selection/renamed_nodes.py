"""Which of the base's nodes each of the head's nodes was."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping

from ciguard.canonical.code import canonical_body
from ciguard.jinja.parsing import check_code
from ciguard.model.graph import ancestors_first
from ciguard.model.project import Node, Project

_REF = re.compile(r"""(\bref\(\s*(?:["'][^"']+["']\s*,\s*)?["'])([^"']+)(?=["'])""")


class Renames:
    """Pairs the nodes that only the head has with those that only the base has.

    They are paired first by `moved_files`, which git gives from the new path to the old, and then
    by their content.
    """

    def __init__(self, head: Project, base: Project, moved_files: Mapping[str, str]) -> None:
        self._head = head
        self._base = base
        # This maps the head's id to the base's, for every node that both sides have.
        self.base_ids = {node_id: node_id for node_id in head.nodes if node_id in base.nodes}
        # This maps the base's id to the head's, for the nodes whose id changed.
        self.new_ids: dict[str, str] = {}
        self._new_names: dict[str, str] = {}
        self._added = _only_in(head, base)
        self._gone = _only_in(base, head)
        self._pair(lambda new: moved_files.get(new.path, new.path), lambda old: old.path)
        self._pair(self._new_content, self._old_content)

    def updated_code(self, old: Node) -> str:
        """Give a base node's code as it would be if only its refs had followed the renames."""
        if not self._new_names:
            return old.code
        return _REF.sub(lambda match: match[1] + self._new_names.get(match[2], match[2]), old.code)

    def _pair(
        self, new_key: Callable[[Node], Hashable], old_key: Callable[[Node], Hashable]
    ) -> None:
        """Record a rename wherever an added and a removed node have one kind and equal keys."""
        if not (self._added and self._gone):
            return
        candidates = defaultdict(list)
        for node in self._added.values():
            candidates[node.kind, new_key(node)].append(node)
        # Parents come first, so that a child is compared with its refs already renamed.
        for old_id in ancestors_first(self._gone, lambda child: self._base.nodes[child].parents):
            old = self._gone.get(old_id)
            if old is None:
                continue
            matches = candidates.get((old.kind, old_key(old)))
            if not matches:
                continue
            # A file of sources or snapshots holds many, so its path alone proves nothing.
            if old.kind in ("source", "snapshot") and not self._is_alike(matches[0], old):
                continue
            self._record(old, matches.pop(0))

    def _is_alike(self, new: Node, old: Node) -> bool:
        """Say whether the content is the same, or a snapshot's own SQL file has moved."""
        if self._new_content(new) == self._old_content(old):
            return True
        return new.path != old.path and new.kind == "snapshot" and new.path != new.yaml_path

    def _record(self, old: Node, new: Node) -> None:
        del self._gone[old.id], self._added[new.id]
        self.base_ids[new.id] = old.id
        self.new_ids[old.id] = new.id
        if old.kind != "source" and not old.is_test:
            self._new_names[old.declared_name] = new.declared_name

    def _new_content(self, new: Node) -> Hashable:
        return self._content(new, new.code)

    def _old_content(self, old: Node) -> Hashable:
        return self._content(old, self.updated_code(old))

    def _content(self, node: Node, code: str) -> Hashable:
        """Give what stays the same when a node is only renamed."""
        if node.kind == "source":
            return node.relation
        if node.kind == "seed":
            return tuple(file.portable for file in node.files.values())
        check_code(node.code, node.path)
        return canonical_body(code, node.language, self._head.adapter, "closed")


def _only_in(side: Project, other: Project) -> dict[str, Node]:
    """Give the nodes of one side that the other lacks, and that could have been renamed."""
    found = {}
    for node_id in sorted(side.nodes.keys() - other.nodes.keys() - other.disabled.keys()):
        node = side.nodes[node_id]
        # A test in YAML is known by its id alone.
        is_yaml_test = node.is_test and node.path == node.yaml_path
        if not is_yaml_test:
            found[node_id] = node
    return found
