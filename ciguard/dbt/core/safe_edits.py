"""The kinds of edit for which dbt's partial parse is trusted.

dbt parses an edited node again, but keeps what other nodes took from the old one. So an edit is
safe if it is to a file that no other node is rendered from, and leaves the node as others see it.

Such a file may also come or go. dbt parses a new file, but not the nodes whose refs it would now
satisfy or take over, nor a YAML entry that was waiting for it. So a node may come or go only if
nothing that stays names it.

A kind that is added here must be added to the property test of the caches too.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import chain
from pathlib import PurePath
from typing import Any

from ciguard.dbt.core.parse_cache import NODE_PARTS
from ciguard.model.digest import digest

# Files of these kinds hold one node each, and nothing reads them but the node itself.
_NODE_FILES = frozenset({"model", "seed", "singular_test", "analysis"})
_EDITABLE_IN_ENTRY = frozenset({"description", "columns", "tests", "data_tests"})
# With these keys, one entry makes several nodes.
_MAKES_MORE_NODES = frozenset({"versions", "semantic_model", "metrics", "derived_semantics"})
# Beyond this many edited files, a full parse pays off, since it renews the cache.
_MOST_FILES = 200
_WORD = re.compile(r"\w+")


class UnsafeEditError(Exception):
    """The project must be parsed in full."""


class SafeEdits:
    def __init__(self, saved: Any, outdated: Iterable[str]) -> None:
        """Note what is needed of the cached manifest now, since dbt changes that in place."""
        self._saved = saved
        self._nodes = _all_nodes(saved)
        self._disabled = _disabled(saved)
        self._variables = {file_id: _variables(file) for file_id, file in saved.files.items()}
        self._edited: set[str] = set()
        self._came_or_went: set[str] = set()
        # These files are made to count as edited, so that dbt parses them again.
        self._outdated = set(outdated)
        for file_id in self._outdated:
            file = self._saved.files[file_id]
            file.checksum = file.checksum.empty()
            content = getattr(file, "dfy", {})
            if content.keys() - {"version", "models"}:
                raise UnsafeEditError(f"{file_id} has more than models")
            # In YAML, dbt parses only the entries that differ.
            for entry in content.get("models", ()):
                entry["description"] = f"{entry.get('description')} (outdated)"

    def check_files(self, files: Mapping[str, Any]) -> None:
        """Refuse the edits that are known to be unsafe before dbt parses."""
        saved_files = self._saved.files
        self._came_or_went = files.keys() ^ saved_files.keys()
        self._edited = set(self._came_or_went)
        for file_id in files.keys() & saved_files.keys():
            checksum = files[file_id].checksum
            if checksum != saved_files[file_id].checksum:
                self._edited.add(file_id)
            # dbt hashes a large seed by its path, and so cannot tell whether it was edited.
            elif checksum.name == "path" and _unit_test_copies_seed(saved_files):
                raise UnsafeEditError(f"a unit test may hold the old rows of {file_id}")
        if len(self._edited - self._outdated) > _MOST_FILES:
            raise UnsafeEditError("many files were edited")
        moving_names = self._check_coming_and_going(files)
        for file_id in self._edited:
            old: Any = saved_files.get(file_id)
            new: Any = files.get(file_id)
            if (old or new).parse_file_type == "schema":
                self._check_yaml(old, new, moving_names)
            elif old is None:
                continue
            elif old.parse_file_type == "seed" and _unit_test_copies_seed(saved_files):
                raise UnsafeEditError(f"a unit test may hold the old rows of {file_id}")
            elif old.parse_file_type in _NODE_FILES and len(old.nodes) == 1:
                self._check_node(old.nodes[0])
            else:
                raise UnsafeEditError(f"other nodes may depend on {file_id}")

    def check_result(self, manifest: Any) -> None:
        """Refuse the edits that prove unsafe once dbt has rendered their Jinja."""
        if manifest is not self._saved:
            raise UnsafeEditError("dbt gave up half-way")
        if _disabled(manifest) != self._disabled:
            raise UnsafeEditError("other nodes are disabled now")
        nodes = _all_nodes(manifest)
        for node_id in nodes.keys() | self._nodes.keys():
            old, new = self._nodes.get(node_id), nodes.get(node_id)
            if old is new:
                continue
            node: Any = old or new
            # Nothing depends on a test in an edited YAML file, so it may come and go.
            is_edited_test = hasattr(node, "test_metadata") and node.file_id in self._edited
            if is_edited_test or node.file_id in self._came_or_went:
                continue
            if old is None or new is None or _as_others_see(old) != _as_others_see(new):
                raise UnsafeEditError(f"other nodes may depend on what {node_id} was")
        if self._came_or_went and _share_a_relation(nodes.values()):
            raise UnsafeEditError("dbt will refuse the project")
        for file_id in self._edited & self._variables.keys():
            # dbt never forgets a variable that was read once.
            if self._variables[file_id] - _variables(manifest.files.get(file_id)):
                raise UnsafeEditError(f"{file_id} no longer reads a variable")

    def _check_coming_and_going(self, files: Mapping[str, Any]) -> set[str]:
        """Give the names of the nodes whose files were added or removed."""
        names = set()
        for file_id in self._came_or_went:
            file = files.get(file_id) or self._saved.files[file_id]
            if file.parse_file_type in _NODE_FILES and _WORD.fullmatch(_node_name(file)):
                names.add(_node_name(file))
            elif file.parse_file_type != "schema":
                raise UnsafeEditError(f"other nodes may depend on {file_id}")
        if names and names & _names_in_use(self._saved.files, files, self._kept_nodes(names)):
            raise UnsafeEditError("a node that came or went is named elsewhere")
        return names

    def _kept_nodes(self, moving_names: Set[str]) -> Iterator[Any]:
        """Yield the cached nodes that dbt may keep as they are."""
        moving_entries = {f"models.{name}" for name in moving_names}
        for node in chain(self._nodes.values(), *self._saved.disabled.values()):
            if node.file_id not in self._edited:
                yield node
            elif self._saved.files[node.file_id].parse_file_type != "schema":
                continue
            elif getattr(node, "file_key_name", None) not in moving_entries:
                yield node

    def _check_yaml(self, old: Any, new: Any, moving_names: Set[str]) -> None:
        """A file that came or went is None on one side."""
        file_id = (old or new).file_id
        before, after = _staying(old, moving_names), _staying(new, moving_names)
        if digest(_without_editable(before)) != digest(_without_editable(after)):
            raise UnsafeEditError(f"{file_id} differs in more than models' columns and tests")
        for old_entry, new_entry in zip(before["models"], after["models"], strict=True):
            if digest(old_entry) == digest(new_entry):
                continue
            # To dbt, 1 is the same as true, and the order of keys does not count.
            if old_entry == new_entry:
                raise UnsafeEditError(f"dbt would overlook the edit to {old.file_id}")
            node_id = f"model.{old.project_name}.{old_entry['name']}"
            self._check_node(node_id)
            if self._nodes[node_id].patch_path != old.file_id:
                raise UnsafeEditError(f"{old.file_id} describes another package's model")

    def _check_node(self, node_id: str) -> None:
        node = self._nodes.get(node_id)
        if node is None or node_id in self._saved.disabled or not node.config.enabled:
            raise UnsafeEditError(f"{node_id} is missing or disabled")
        if not node.patch_path:
            return
        for entry in self._saved.files[node.patch_path].dfy.get("models", ()):
            if entry["name"] == node.name and _MAKES_MORE_NODES.intersection(entry):
                raise UnsafeEditError(f"the entry of {node_id} makes other nodes too")


def _all_nodes(manifest: Any) -> dict[str, Any]:
    nodes: dict[str, Any] = {}
    for section in NODE_PARTS:
        nodes.update(getattr(manifest, section, {}))
    return nodes


def _unit_test_copies_seed(files: Mapping[str, Any]) -> bool:
    """Tell whether a unit test may hold a copy of a seed's rows.

    For an input that is given no rows, dbt reads the seed's file while it parses the test.
    """
    for file in files.values():
        for test in getattr(file, "dfy", {}).get("unit_tests", ()):
            for mock in test["given"]:
                if mock.get("rows") is None and mock.get("fixture") is None:
                    return True
    return False


def _disabled(manifest: Any) -> list[tuple[str, str]]:
    """List the id and the file of each disabled node."""
    return sorted((node.unique_id, node.file_id) for node in chain(*manifest.disabled.values()))


def _share_a_relation(nodes: Iterable[Any]) -> bool:
    names = [node.relation_name for node in nodes if getattr(node, "is_relational", False)]
    return len(set(names)) < len(names)


def _as_others_see(node: Any) -> list[Any]:
    """Give the attributes of a node that other nodes can be rendered from."""
    names = ("database", "schema", "alias", "relation_name", "access", "group", "patch_path")
    enabled = getattr(getattr(node, "config", None), "enabled", True)
    return [enabled, *(getattr(node, name, None) for name in names)]


def _staying(file: Any, moving_names: Set[str]) -> dict[str, Any]:
    """Give a YAML file's content without the plain entries of models that came or went."""
    content = dict(file.dfy) if file else {}
    # dbt has checked the version while it read the file.
    content.pop("version", None)
    entries = []
    for entry in content.get("models", ()):
        if entry["name"] not in moving_names or _MAKES_MORE_NODES.intersection(entry):
            entries.append(entry)
    return {**content, "models": entries}


def _without_editable(content: Mapping[str, Any]) -> dict[str, Any]:
    models = []
    for entry in content["models"]:
        models.append({key: item for key, item in entry.items() if key not in _EDITABLE_IN_ENTRY})
    return {**content, "models": models}


def _variables(file: Any) -> set[str]:
    """Give the environment variables that dbt has recorded for a file."""
    recorded = getattr(file, "env_vars", ())
    if not isinstance(recorded, dict):
        return set(recorded)
    # For a YAML file, dbt keeps them by section and by entry.
    variables = set()
    for section in recorded.values():
        for names in section.values():
            variables.update(names)
    return variables


def _node_name(file: Any) -> str:
    """Give the name of the node in a file that holds only one."""
    return PurePath(file.path.original_file_path).stem


def _names_in_use(
    old_files: Mapping[str, Any], new_files: Mapping[str, Any], kept_nodes: Iterable[Any]
) -> set[str]:
    """Give each word that may mean a node in the parts that dbt does not parse again."""
    texts = []
    for node in kept_nodes:
        # A seed raises an error when it is asked for its refs.
        texts += [node.name, repr(vars(node).get("refs"))]
    stems: Counter[str] = Counter()
    for file_id, file in {**old_files, **new_files}.items():
        if file.parse_file_type != "schema":
            stems[_node_name(file)] += 1
        elif file_id in old_files and file_id in new_files:
            texts.append(repr(_unedited(old_files[file_id].dfy, file.dfy)))
    namesakes = {stem for stem, count in stems.items() if count > 1}
    # In a repr, a line break before a word looks like a part of it.
    text = re.sub(r"\\[nrt]", " ", " ".join(texts))
    return namesakes.union(_WORD.findall(text))


def _unedited(old: Mapping[str, Any], new: Mapping[str, Any]) -> Mapping[str, Any]:
    """Give a YAML file's content without the entries of models that dbt parses again."""
    if old == new:
        return old
    kept = [entry for entry in old.get("models", ()) if entry in new.get("models", ())]
    return {**old, "models": kept}
