"""The rules' own documentation, for `ciguard rules` and for docs/reference/rules.md."""

from textwrap import indent

from ciguard.rules.catalog import RULES
from ciguard.rules.declaration import Rule

_OPENING = """\
# Rules

<!-- Generated from the code: python -m ciguard.rules.manual > docs/reference/rules.md -->

`ciguard rules` lists the rules, and `ciguard rules RULE` explains one. A team can
[add its own](plugins.md).

| Rule | Default | Fires when |
|---|---|---|
"""

_GUIDE = """
## Who answers for what

Here, "main" is the branch that a change is compared with. A finding that main does not have always
counts. It is an *older finding* if main has it for the same rule, model (after renames) and column;
for `lint`, if its line is unchanged. `enforce` in `ciguard.yml` says where older findings count
too. Elsewhere they are one summary line.

| `enforce` | Older findings count in |
|---|---|
| `changed` (default) | Edited models. A reformat, a move or a change to `config()` is no edit. |
| `new` | Nothing. |
| `all` | Every affected model. |

With `--all`, the whole project counts as new. Third-party packages are never judged. Where
main's columns cannot be had, `column-stale` and `column-unlisted` count in edited models and where
the change to the YAML caused them; in other models they are listed as not checked.

## Settings

```yaml
rules:
  column-undescribed: error          # off, warning or error
  model-untested: {exclude: [models/scratch]}
  model-name: {include: [models/staging], pattern: ^stg_, severity: warning}
```

`include` and `exclude` take files, folders and globs (`*`, `**`), relative to the dbt project. They
are matched against the model's own file. Where a rule takes `kinds`, it judges only models until
that names others, such as `[model, seed, snapshot]`. Naming a convention turns it on, as an error.
A rule that always counts cannot be turned off, turned down or narrowed. A rule that crashes stops
the run with exit status 2.

## Waivers

A model, a column or the like can waive a rule: it names the rule under `skip`, with a reason, which
the report shows. A model's waiver covers its columns.

```yaml
columns:
  - name: discount_code
    config:                          # before dbt 1.10, `meta` stands directly under the column
      meta:
        ciguard:
          skip:
            column-stale: exists only with the var `discounts` on
```

The report points out each waiver that a change adds, rewords or removes. A waiver without a reason,
or of a rule that is unknown or cannot be waived, is pointed out and ignored.

## The rules
"""


def default_of(rule: Rule) -> str:
    """The severity that a rule has when ciguard.yml does not name it."""
    return "off" if rule.convention else rule.severity or "varies"


def explain(rule: Rule) -> str:
    """A rule's documentation, as Markdown that also reads well as plain text."""
    notes = [f"Default: {default_of(rule)}."]
    if rule.always:
        notes.append("It always counts.")
    if not rule.waivable:
        notes.append("It cannot be waived.")
    if rule.is_plugin:
        notes.append(f"It is the team's own, from {rule.place}.")
    paragraphs = [rule.explanation, " ".join(notes)]
    if rule.convention or rule.options:
        purpose = "To turn it on" if rule.convention else "To set its options"
        paragraphs.append(f"{purpose}:\n\n{indent(example_setting(rule), '    ')}")
    return "\n\n".join(paragraphs)


def example_setting(rule: Rule) -> str:
    """The lines of ciguard.yml that name a rule, with an example of each of its options."""
    if not rule.options:
        return f"rules:\n  {rule.name}: error"
    lines = ["rules:", f"  {rule.name}:"]
    for name, option in rule.options.items():
        lines.append(f"    {name}: {option.example}")
    return "\n".join(lines)


def page() -> str:
    """The text of docs/reference/rules.md."""
    rows, sections = [], []
    for rule in RULES.values():
        rows.append(f"| [`{rule.name}`](#{rule.name}) | {default_of(rule)} | {rule.summary} |\n")
        sections.append(f"\n### {rule.name}\n\n{explain(rule)}\n")
    return "".join([_OPENING, *rows, _GUIDE, *sections])


if __name__ == "__main__":
    print(page(), end="")
