"""`ciguard schema`: the JSON Schema of ciguard.yml, for an editor."""

import json

from ciguard.commands import Output
from ciguard.commands.opening import settings_for_manual
from ciguard.model.settings import Options
from ciguard.rules.catalog import rules_in_use
from ciguard.rules.scope import rule_schemas
from ciguard.workspace.settings_file import settings_schema


def run(options: Options) -> Output:
    rules = rules_in_use(settings_for_manual(options))
    schema = settings_schema(rule_schemas(rules))
    return Output(json.dumps(schema, indent=2), is_verbatim=True)
