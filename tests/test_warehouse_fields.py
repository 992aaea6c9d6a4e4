import pytest

from ciguard.warehouses.generic import with_fields


@pytest.mark.parametrize(
    ("dialect", "kind", "names"),
    [
        ("spark", "array<struct<sku:string,Price:struct<cents:int>>>", "sku Price Price.cents"),
        ("trino", "row(sku varchar, tags array(row(name varchar)))", "sku tags tags.name"),
        ("spark", "map<string,struct<sku:string>>", ""),
        ("spark", "struct<sku:string,... 30 more fields>", "sku"),
        ("spark", "struct<sku:'", ""),
    ],
)
def test_fields_get_dotted_names(dialect, kind, names):
    column, *fields = with_fields("items", kind, dialect)
    assert (column.name, column.parent) == ("items", None)
    assert [each.name for each in fields] == [f"items.{name}" for name in names.split()]
    assert all(each.parent == each.name.rpartition(".")[0] for each in fields)
