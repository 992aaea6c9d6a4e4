"""`ciguard compile`: the SQL of a model or a data test, to paste into the warehouse's console."""

import os
from collections.abc import Iterable
from difflib import get_close_matches

from ciguard.backend.entry import open_backend
from ciguard.commands import Output
from ciguard.model.driver_errors import causes
from ciguard.model.errors import CiguardError, RefusedError, RenderError
from ciguard.model.progress import Progress
from ciguard.model.project import Node, Project
from ciguard.model.sandbox import Sandbox
from ciguard.model.wording import cut_tails, listing
from ciguard.run.reader import Reader, open_reader
from ciguard.selection.narrowing import named_nodes
from ciguard.workspace.workspace import Workspace


def run(workspace: Workspace, progress: Progress) -> Output:
    with open_backend(workspace, progress) as backend:
        project = backend.head()
        ids = _named(project, workspace.options.models)
        queries = []
        with open_reader(backend, workspace, ids) as reader:
            for node_id in ids:
                node = project.nodes[node_id]
                queries.append((node.name, _compile(reader, project, node)))
        values = [os.environ.get(name, "") for name in project.env_vars]
        reads_secret = workspace.secrets.among(values)
    if len(ids) == 1:
        [(_, text)] = queries
    else:
        # The semicolon has a line of its own, since a query may end in a comment.
        text = "\n;\n\n".join(f"-- {name}\n{sql}" for name, sql in queries)
    # A password such as `postgres` is often the database's name too, which the SQL must keep.
    # So the SQL is masked only if the project reads a secret.
    return Output(text, is_verbatim=not reads_secret)


def _named(project: Project, names: Iterable[str]) -> list[str]:
    """The ids for these names. A name means a test only if it means no model."""
    ids = set()
    for name in names:
        try:
            ids |= named_nodes(project, [name])
        except CiguardError as no_model:
            ids |= _named_tests(project, name, no_model)
    return sorted(ids)


def _named_tests(project: Project, name: str, no_model: CiguardError) -> set[str]:
    spelling = name.replace("\\", "/").removeprefix("./").casefold()
    tests = [node for node in project.nodes.values() if node.is_test]
    found = set()
    for test in tests:
        spellings = [test.id, test.name, test.short_name, f"{test.package}.{test.short_name}"]
        if test.has_own_sql_file:
            spellings += [test.path, test.path.removeprefix(f"{project.directory}/")]
        if spelling in map(str.casefold, spellings):
            found.add(test.id)
    if found:
        return found
    nearest = get_close_matches(name, [node.name for node in project.nodes.values()], n=1)
    if nearest and any(test.name == nearest[0] for test in tests):
        raise CiguardError(f"The project has no test named {name}.", f"Did you mean {nearest[0]}?")
    raise no_model


def _compile(reader: Reader, project: Project, node: Node) -> str:
    if node.kind not in ("model", "snapshot", "test") or node.language != "sql":
        what = "Python model" if node.kind == "model" else node.kind.replace("_", " ")
        raise CiguardError(
            f"{node.name} is a {what}, and so has no query.",
            "Name a SQL model, a snapshot or a data test.",
        )
    try:
        compiled = reader.compile(node.id)
    except RenderError as error:
        message = f"{node.name} does not compile: {error}"
        raise CiguardError(message, _fix(node, error)) from error
    sql = compiled.sql.strip()
    if not node.is_test:
        return sql
    # Whoever looks for a failure's rows must know if these are not the tables that failed.
    elsewhere = []
    for parent_id, relation in compiled.parents.items():
        parent = project.nodes[parent_id]
        is_built = parent.kind != "source" and not parent.is_ephemeral
        if is_built and not Sandbox.of_schema(relation.schema):
            elsewhere.append(parent.name)
    if elsewhere:
        note = f"This reads {cut_tails(listing(elsewhere))} outside your temporary schemas."
        return f"-- {note} `ciguard test` builds what you changed there.\n{sql}"
    return sql


def _fix(node: Node, error: RenderError) -> str:
    """Say how to make the node compile. No build helps where the guard refused a statement."""
    if any(isinstance(cause, RefusedError) for cause in causes(error)):
        return (
            f"Change that statement, in {node.path} or in a macro that it calls. "
            "A write belongs in a hook, which `ciguard compile` does not run."
        )
    return (
        f"Correct {node.path}. If it queries a parent that is not built yet, "
        "run `ciguard test` first."
    )
