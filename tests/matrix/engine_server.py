"""Answers queries with a SQL engine that lives in an environment of its own.

    python engine_server.py ADAPTER

Each line of input is a query, as JSON. Each line of output is its columns and rows, or its error.
"""

import json
import sys

# ZetaSQL can do these, and BigQuery cannot, or not for every type.
NOT_IN_BIGQUERY = ("GROUP_BY_STRUCT", "GROUP_BY_ARRAY", "ARRAY_EQUALITY", "ARRAY_ORDERING")


def bigquery():
    from zetasql import types
    from zetasql.api import CatalogBuilder
    from zetasql.core import ZetaSqlLocalService

    language = types.LanguageOptions.maximum_features()
    language.product_mode = types.ProductMode.PRODUCT_EXTERNAL
    language.enabled_language_features = [
        feature
        for feature in language.enabled_language_features
        if not types.LanguageFeature(feature).name.endswith(NOT_IN_BIGQUERY)
    ]
    functions = types.ZetaSQLBuiltinFunctionOptions(language_options=language)
    catalog = CatalogBuilder("none").with_builtin_functions(functions).build()
    options = types.AnalyzerOptions(language_options=language, default_timezone="UTC")
    service = ZetaSqlLocalService.get_instance()

    def type_name(kind):
        name = types.TypeKind(kind.type_kind).name.removeprefix("TYPE_").lower()
        if name == "array":
            return f"array<{type_name(kind.array_type.element_type)}>"
        if name == "struct":
            fields = [f"{f.field_name} {type_name(f.field_type)}" for f in kind.struct_type.field]
            return f"struct<{', '.join(fields)}>"
        if name == "range":
            return f"range<{type_name(kind.range_type.element_type)}>"
        return "float64" if name == "double" else name

    def value(cell):
        return getattr(cell, cell.WhichOneof("value")) if cell.ListFields() else None

    def answer(sql):
        found = service.evaluate_query(sql=sql, options=options, simple_catalog=catalog).to_proto()
        columns = [(column.name, type_name(column.type)) for column in found.prepared.columns]
        return columns, [list(map(value, row.cell)) for row in found.content.table_data.row]

    return answer


def databricks():
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "1",
    }
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()

    def answer(sql):
        found = spark.sql(sql)
        columns = [(field.name, field.dataType.simpleString()) for field in found.schema]
        return columns, found.collect()

    return answer


if __name__ == "__main__":
    engine = {"bigquery": bigquery, "databricks": databricks}[sys.argv[1]]()
    for line in sys.stdin:
        try:
            columns, rows = engine(json.loads(line))
            reply = {"columns": columns, "rows": rows}
        except Exception as error:
            reply = {"error": str(error)}
        print(json.dumps(reply, default=str), flush=True)
