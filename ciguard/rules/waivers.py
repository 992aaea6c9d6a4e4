"""Decides which waivers hold, says how to write one, and points out what a change does to them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from math import inf

import yaml

from ciguard.jinja.definitions import CALL, Definitions
from ciguard.model.project import Macro, Node
from ciguard.model.report import Waiver
from ciguard.model.waivers import META_KEY, waiver_blocks
from ciguard.model.wording import listing
from ciguard.rules.catalog import RULES, nearest_rule, rules_in_use
from ciguard.rules.context import Context
from ciguard.rules.declaration import Rule

_WRONG_FORM = "write it as `config: {meta: {ciguard: {skip: {RULE: REASON}}}}`, with a reason"
_BLOCK_IN_CODE = re.compile(rf"""['"]{META_KEY}['"]\s*:""")
_META_IN_CODE = re.compile(r"""\bmeta(\s*=|['"]\s*:)""")
# A column, and the two halves of a sentence that the names of a waiver's holders go between.
_Remark = tuple[str | None, str, str]


class Waivers:
    """One node's waivers: those that hold, and why the others do not.

    A node that the base lacks is passed as None, and has no waivers. Only with `rules` is a
    waiver refused because its rule is unknown.
    """

    def __init__(self, node: Node | None, rules: Mapping[str, Rule] | None = None) -> None:
        # The key is a rule and a column. The column None stands for the whole node.
        self.valid: dict[tuple[str, str | None], Waiver] = {}
        # Each item is a column, or None, and what is wrong with its waiver.
        self.refused: list[tuple[str | None, str]] = []
        if node is None:
            return
        for block in waiver_blocks(node):
            column = block.column
            if block.reasons is None:
                self.refused.append((column, _WRONG_FORM))
                continue
            for rule, reason in block.reasons.items():
                if fault := _fault(str(rule), reason, rules):
                    self.refused.append((column, fault))
                else:
                    reason = " ".join(reason.split())
                    self.valid[rule, column] = Waiver(rule, node.id, column, reason)

    def find(self, rule: str, column: str | None) -> Waiver | None:
        """The column's own waiver of a rule, or else the node's, which covers its columns."""
        return next(iter(self.covering(rule, column)), None)

    def covering(self, rule: str, column: str | None) -> list[Waiver]:
        """The column's own waiver of a rule, and then the node's."""
        keys = dict.fromkeys([(rule, column), (rule, None)])
        return [self.valid[key] for key in keys if key in self.valid]


def is_waived(node: Node, rule: str, column: str | None) -> bool:
    return Waivers(node).find(rule, column) is not None


def how_to_waive(
    node: Node, old: Node | None, rule: str, reason: str, macros: Iterable[Macro] = ()
) -> str:
    """Says what to paste, and where, so that the waiver holds and nothing else is lost.

    `old` is the node in the base, whose reasons were given for earlier changes.
    """
    used = {waiver.reason for waiver in Waivers(old).valid.values() if waiver.rule == rule}
    wording, times = reason, 1
    while wording in used:
        times += 1
        wording = f"{reason} ({times})"

    # dbt does not merge this block: the one that takes precedence replaces all others.
    block: dict[object, object] = {}
    if isinstance(written := node.meta.get(META_KEY), Mapping):
        block.update(written)
    skip = block.get("skip")
    block["skip"] = {**(skip if isinstance(skip, Mapping) else {}), rule: wording}
    if _BLOCK_IN_CODE.search(node.code):
        return f"in the `meta` of its `config()` call, set `{META_KEY!r}: {block!r}`"

    entry, where = node.entry, "its YAML entry"
    if node.version and entry.get("versions"):
        entry, where = entry["versions"][0], "its item under `versions`"
    config = entry.get("config") or {}
    in_entry = (config.get("meta") or entry.get("meta") or {}).get(META_KEY)
    if written != in_entry and _may_set_meta(node, macros):
        # A `config()` call overrides the YAML, and the last one overrides the others.
        meta = {META_KEY: block}
        return "at the end of its SQL, add `{{ config(meta=" + repr(meta) + ") }}`"
    snippet: dict[str, object] = {META_KEY: block}
    if "meta" in config:
        place = f"under `config.meta` in {where}"
    elif "meta" in entry:
        # dbt refuses an entry that has both.
        place = f"move the `meta` of {where} under `config`, and in that `meta`"
    elif "config" in entry:
        place, snippet = f"under `config` in {where}", {"meta": snippet}
    else:
        place, snippet = f"in {where}", {"config": {"meta": snippet}}
    text = yaml.safe_dump(
        snippet, default_flow_style=True, sort_keys=False, allow_unicode=True, width=inf
    )
    return f"{place}, set `{text.strip()[1:-1]}`"


def _may_set_meta(node: Node, macros: Iterable[Macro]) -> bool:
    code = Definitions(macros, CALL).joined_with(node.code)
    return node.language == "sql" and bool(_META_IN_CODE.search(code))


def _fault(rule: str, reason: object, rules: Mapping[str, Rule] | None) -> str | None:
    """Why a waiver is ignored, or None if it holds."""
    if rules and rule not in rules:
        return f"there is no rule `{rule}` (the nearest is `{nearest_rule(rule, rules)}`)"
    if rule in RULES and not RULES[rule].waivable:
        return f"`{rule}` cannot be waived"
    if not isinstance(reason, str) or not reason.strip():
        return f"`{rule}` has no reason"
    return None


def waiver_notices(context: Context) -> Iterator[str]:
    """A sentence for each waiver that is ignored, added, reworded or removed.

    One line of YAML can lift a rule, so a reviewer should see every such line. Nodes share a
    sentence where they can, since a folder's `+meta` reaches many of them.
    """
    rules = rules_in_use(context.settings)
    holders = defaultdict(list)
    for node in (*context.change.head.nodes.values(), *context.head.exposures.values()):
        if not node.owned or node.is_test:
            continue
        for column, opening, closing in _remarks(context, node, rules):
            name = f"{node.name}.{column}" if column else node.name
            holders[opening, closing].append(name)
    for (opening, closing), names in holders.items():
        yield f"{opening} {listing(names)}{closing}"


def _remarks(context: Context, node: Node, rules: Mapping[str, Rule]) -> Iterator[_Remark]:
    now = Waivers(node, rules)
    before = Waivers(context.base_node(node.id), rules)
    for column, fault in now.refused:
        is_new = (column, fault) not in before.refused
        if is_new or node.id in context.change.plan.nodes:
            yield column, "The `skip` on", f" is ignored: {fault}."
    if context.base is None:
        return
    for (rule, column), waiver in now.valid.items():
        previous = before.valid.get((rule, column))
        quoted_reason = f': "{waiver.reason}".'
        if previous is None:
            yield column, f"This change waives the rule {rule} on", quoted_reason
        elif previous.reason != waiver.reason:
            yield column, f"This change gives a new reason to waive {rule} on", quoted_reason
    for rule, column in before.valid:
        if (rule, column) not in now.valid:
            yield column, f"This change stops waiving {rule} on", "."
