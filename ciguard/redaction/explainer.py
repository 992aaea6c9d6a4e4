"""Tells what a report may say of the errors of one side's nodes."""

from ciguard.model.dialects import sqlglot_dialect
from ciguard.model.driver_errors import causes
from ciguard.model.errors import CancelledError, RefusedError
from ciguard.model.project import Project
from ciguard.model.run import FailedStatement, Incidents
from ciguard.redaction.messages import safe_message, tidy
from ciguard.redaction.secrets import Secrets
from ciguard.redaction.source_text import SourceTexts


class Explainer:
    def __init__(self, project: Project, secrets: Secrets) -> None:
        self.sources = SourceTexts(project, secrets)
        self._project = project

    def of_node(self, node_id: str, message: str, statement: FailedStatement | None) -> str:
        """Explain an error that dbt reported for a node."""
        source = self.sources.of_node(self._project.nodes[node_id])
        return safe_message(message, source, self._project.adapter, statement)

    def outside_nodes(self, message: str, incidents: Incidents) -> str:
        """Explain the error of one of the project's hooks, or one that ended a dbt command."""
        nodes = self._project.nodes
        outside = (failed for name, failed in incidents.failed.items() if name not in nodes)
        source = self.sources.of_project_hooks()
        return safe_message(message, source, self._project.adapter, next(outside, None))

    def raised(self, node_id: str, error: Exception, sql: str, incidents: Incidents) -> str:
        """Explain an error that was raised for a node between dbt's commands."""
        chain = list(causes(error))
        # Where ciguard itself stopped the statement, the words are its own.
        if isinstance(chain[-1], CancelledError | RefusedError):
            return tidy(str(chain[-1]))
        for failed in incidents.failed.values():
            if failed.error in chain:
                return self.of_node(node_id, str(error), failed)
        statement = FailedStatement(sql, error) if sql else None
        return self.of_node(node_id, str(error), statement)


def reads_only_fixtures(sql: str, adapter: str) -> bool:
    """Tell whether a unit test's SQL reads nothing but its fixtures.

    dbt replaces refs and sources, but not a table's own name, nor what a function reads.
    """
    import sqlglot
    from sqlglot import exp
    from sqlglot.optimizer.scope import traverse_scope

    try:
        query = sqlglot.parse_one(sql, dialect=sqlglot_dialect(adapter))
        scopes = traverse_scope(query)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return False
    if not scopes or query.find(exp.Anonymous):
        return False
    for scope in scopes:
        for source in scope.sources.values():
            if not isinstance(source, exp.Table):
                continue
            if not isinstance(source.this, exp.GenerateSeries | exp.Unnest):
                return False
    return True
