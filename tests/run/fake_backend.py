"""A Connection and its Sides with no dbt and no warehouse behind them.

A node's code is the list of its columns, such as `id amount`. `*` stands for those of its first
parent, and `fail` makes its build fail.
"""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

from ciguard.backend.protocol import Files
from ciguard.model.errors import RenderError
from ciguard.model.facts import BuiltColumn, CompiledModel, Facts
from ciguard.model.graph import in_order, reachable
from ciguard.model.plan import Change, Plan, PlannedNode
from ciguard.model.progress import Progress
from ciguard.model.project import Node, Project, Relation
from ciguard.model.run import Outcome, Run
from ciguard.model.settings import DiffSettings, Options, Settings
from ciguard.redaction.explainer import Explainer
from ciguard.redaction.secrets import Secrets
from ciguard.run.state import RunState


def model(name, code, *parents, materialized="table"):
    relation = Relation("db", "dev", name)
    config = {"materialized": materialized}
    path = f"models/{name}.sql"
    return Node(
        name,
        "model",
        name,
        "shop",
        path,
        code=code,
        config=config,
        relation=relation,
        parents=parents,
    )


def project(nodes):
    by_id = {node.id: node for node in nodes}
    return Project("shop", "", "duckdb", "dev", (1, 11), by_id)


def change(base_nodes, *edited_nodes):
    """The edited nodes and their descendants are planned."""
    base, head = project(base_nodes), project([*base_nodes, *edited_nodes])
    edited = {node.id for node in edited_nodes}
    affected = reachable(edited, head.children.__getitem__)
    steps = {}
    for node_id in in_order(head, affected):
        via = tuple(parent for parent in head.nodes[node_id].parents if parent in affected)
        steps[node_id] = PlannedNode(node_id, "build", (), via, changed=node_id in edited)
    return Change(head, base, Plan(steps, {node_id: node_id for node_id in base.nodes}))


class FakeSide:
    def __init__(self, connection, side_project, area):
        self.project = side_project
        self.files = Files(Path("nowhere"), Path("nowhere"))
        self.explainer = Explainer(side_project, Secrets([]))
        self.has_run_hooks = False
        self._connection = connection
        self._area = area
        self._places = {}

    def place(self, node_id):
        return self._places.get(node_id)

    def read_at(self, node_id, place):
        self._places[node_id] = place

    def relation(self, node_id):
        return self._places.get(node_id, self.project.nodes[node_id].relation)

    def sandbox_place(self, node_id):
        return Relation("db", self._area, node_id)

    def build(self, ids, form="real", progress=None, run=None):
        run, tables = run or Run(), self._connection.tables
        for node_id in in_order(self.project, ids):
            if node_id == self._connection.interrupt_at:
                raise KeyboardInterrupt
            self._connection.builds.append((self._area, node_id, form))
            node = self.project.nodes[node_id]
            self._places[node_id] = place = self.sandbox_place(node_id)
            if not all(self.relation(parent) in tables for parent in node.parents):
                run.outcomes[node_id] = Outcome("skipped")
            elif node.code == "fail":
                run.outcomes[node_id] = Outcome("error", "fail")
            else:
                # An incremental model keeps the columns of the table that it meets.
                tables.setdefault(place, self._names(node))
                run.outcomes[node_id] = Outcome("success")
        return run

    def clear(self, ids):
        pass

    def spelled(self, node_id):
        return str(self._places[node_id])

    def run_jobs(self, jobs):
        """Its tables have no rows, so a comparison ends with the count of both sides."""
        return {node_id: job(lambda sql: [[0, 0], [1, 0]]) for node_id, job in jobs.items()}

    def run_unit_tests(self, ids, progress, run):
        pass

    def add_hooks(self, with_end):
        self.has_run_hooks = True

    def made_by_hooks(self):
        return set()

    def has_end_hooks(self):
        return False

    def left_undone(self, node_id):
        return []

    def own_sql(self, node_id):
        return ""

    def compile(self, node_id):
        node = self.project.nodes[node_id]
        return CompiledModel(node.code, {parent: self.relation(parent) for parent in node.parents})

    def columns(self, node_id):
        return _columns(self._connection.tables.get(self.relation(node_id), ()))

    def query_columns(self, node_id, sql=None):
        if sql:
            return _columns(self._names(self.project.nodes[node_id]))
        if error := self._connection.denied.get(node_id):
            raise error
        return self.columns(node_id)

    def one_connection(self):
        return nullcontext()

    def fork(self, scratch, area, days_later=0):
        fork = FakeSide(self._connection, self.project, area)
        fork.absorb(self)
        return fork

    def absorb(self, fork):
        self._places.update(fork._places)

    def _names(self, node):
        if node.code != "*":
            return node.code.split()
        parent = self.relation(node.parents[0])
        if parent not in self._connection.tables:
            raise RenderError(f"{parent.identifier} does not exist")
        return self._connection.tables[parent]


def _columns(names):
    return tuple(BuiltColumn(name, "integer") for name in names)


class FakeConnection:
    def __init__(self, planned, production=None):
        """`production` has the columns of each of its tables, by the node's id."""
        self._change = planned
        self._production = production
        self.tables = {}
        for node_id, names in (production or {}).items():
            self.tables[Relation("db", "prod", node_id)] = names.split()
        # The area, the node and the form of each build, in order.
        self.builds = []
        self.interrupt_at = None
        # The error that a query of all its columns gives, by the node's id.
        self.denied = {}
        self.warehouse = SimpleNamespace(relations=self._relations, table_rules=lambda _: [])

    def state(self, facts=None, compares=False, **settings):
        settings = Settings(diff=DiffSettings(enabled=compares), **settings)
        state = (self._change, settings, Options(), Progress(), self, self.head(), None, None)
        return RunState(*state, facts=facts or Facts())

    def head(self, schemas=None):
        return FakeSide(self, self._change.head, "head")

    def base(self, schemas, head, own_files, own_hooks):
        return FakeSide(self, self._change.base, "base")

    def hooks_guarded(self):
        return nullcontext()

    def production_places(self):
        if self._production is None:
            return None
        return {node_id: Relation("db", "prod", node_id) for node_id in self._change.base.nodes}

    def undeployed(self):
        return None

    def built_in(self, area):
        return [node_id for where, node_id, _ in self.builds if where == area]

    def _relations(self, database, schema):
        return {table.identifier: True for table in self.tables if table.schema == schema}
