"""Every rule, in the order in which findings are shown: causes before their effects."""

from difflib import get_close_matches

from ciguard.rules import conventions, dataflow, documentation, orphans, reported
from ciguard.rules.registry import Rule

RULES: dict[str, Rule] = {
    rule.name: rule
    for rule in (
        reported.parse_error,
        reported.unsafe_write,
        reported.over_budget,
        reported.build_failed,
        reported.test_failed,
        reported.incremental_break,
        reported.not_run,
        dataflow.column_removed,
        dataflow.sensitive_unmarked,
        orphans.yaml_orphan,
        documentation.model_undocumented,
        documentation.model_untested,
        documentation.column_stale,
        documentation.column_unlisted,
        documentation.column_undescribed,
        conventions.model_name,
        conventions.key_untested,
        conventions.hard_coded_table,
        conventions.source_undocumented,
        conventions.source_freshness,
        conventions.required_meta,
        conventions.layer_order,
        conventions.yaml_per_model,
        reported.lint,
    )
}


def nearest_rule(name: str) -> str:
    return get_close_matches(name, RULES, n=1, cutoff=0)[0]
