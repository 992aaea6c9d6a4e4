import pytest

from ciguard.sql.tokens import split
from ciguard.warehouses.snowflake.enforcer import read_while_writing


@pytest.mark.parametrize(
    ("sql", "read"),
    [
        ("select * from prod.changes", []),
        ("select * from prod.changes; insert into box.t values (1), (2)", []),
        ("create table box.t as (select a, b from db.prod.changes)", ["db.prod.changes"]),
        ('create view box.v as select 1 from a join "PROD"."B" on true', ["a", "PROD.B"]),
        ("insert into box.t select 1 from (prod.a, prod.b)", ["prod.a", "prod.b"]),
        ("merge into box.t using prod.changes on true when matched then delete", ["prod.changes"]),
        ("insert into box.t select * from identifier('prod.changes')", ["prod.changes"]),
        ("insert into box.t select * from table('prod.changes')", ["prod.changes"]),
        ("execute immediate $$ insert into box.t select * from prod.changes $$", ["prod.changes"]),
        ("execute immediate ('insert into box.t select * from prod.changes')", ["prod.changes"]),
    ],
)
def test_what_a_write_reads_is_named(sql, read):
    assert [str(name) for name in read_while_writing(split(sql, "snowflake"))] == read
