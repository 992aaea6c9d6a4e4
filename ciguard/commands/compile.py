"""`ciguard compile`: a model's SQL, to paste into the warehouse's console."""

import os
import re

from ciguard.changes.narrowing import named_nodes
from ciguard.engine.engine import Engine, open_engine
from ciguard.engine.reader import Reader, open_reader
from ciguard.errors import CiguardError, RenderError
from ciguard.progress import Progress
from ciguard.project import Node
from ciguard.workspace import Workspace

_ENV_VAR = re.compile(r"""env_var\(\s*['"](\w+)""")


def run(workspace: Workspace, progress: Progress) -> str:
    with open_engine(workspace, progress) as engine:
        project = engine.head.project
        ids = sorted(named_nodes(project, workspace.options.models))
        nodes = [project.nodes[each] for each in ids]
        with open_reader(engine) as reader:
            reader.locate_parents(ids)
            queries = {node.name: _compile(reader, node) for node in nodes}
        # Only then, since a password such as `postgres` is often the database's name too.
        if engine.runner.secrets.among(_values_from_the_environment(engine)):
            queries = {name: engine.runner.secrets.scrub(sql) for name, sql in queries.items()}
    if len(nodes) == 1:
        return queries[nodes[0].name]
    # On a line of its own, since a query may end in a comment.
    return "\n;\n\n".join(f"-- {name}\n{sql}" for name, sql in queries.items())


def _values_from_the_environment(engine: Engine) -> list[str]:
    """dbt notes only the variables that are read while it parses."""
    project = engine.head.project
    texts = [each.code for each in project.nodes.values()]
    texts += [each.code for each in project.macros.values()]
    names = {name for text in texts for name in _ENV_VAR.findall(text)}
    return [os.environ.get(name, "") for name in names.union(engine.head.manifest.env_vars)]


def _compile(reader: Reader, node: Node) -> str:
    if node.kind not in ("model", "snapshot") or node.language != "sql":
        what = "Python model" if node.kind == "model" else node.kind
        raise CiguardError(
            f"{node.name} is a {what}, and so has no query.", "Name a SQL model or a snapshot."
        )
    try:
        return reader.compile(node.id).sql.strip()
    except RenderError as error:
        raise CiguardError(
            f"{node.name} does not compile: {error}",
            f"Correct {node.path}. If it queries a parent that is not built yet, "
            "run `ciguard test` first.",
        ) from error
