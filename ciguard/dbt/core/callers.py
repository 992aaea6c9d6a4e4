"""Finds out whose statement is being sent. dbt does not say, but the stack does."""

import inspect
import traceback
from dataclasses import dataclass
from typing import Any

from jinja2.runtime import Context

_PROJECT_HOOK_RUNNERS = ("safe_run_hooks", "run_hooks")
# These macros of dbt's send whatever text they are given.
_MESSENGERS = ("statement", "run_query")


@dataclass(frozen=True)
class Caller:
    in_hook: bool
    granting: bool
    # Whether a macro sends it for a template, and not for one of the adapter's methods.
    for_template: bool
    # The package and name of each macro that is not dbt's, innermost first.
    macros: tuple[tuple[str, str], ...]
    # The texts on the way to the warehouse that a project or a package wrote.
    user_texts: tuple[str, ...]


def find_caller() -> Caller:
    """Describe who is sending the current statement, from the macros and calls on the stack."""
    from dbt.adapters.factory import FACTORY
    from dbt.clients.jinja import MacroGenerator

    # From dbt 1.8, a macro that one of the adapter's methods runs has only this base class.
    (generator_class,) = MacroGenerator.__bases__
    builtin = {f"dbt_{adapter}" for adapter in FACTORY.plugins}
    builtin.add("dbt")
    generators: list[Any] = []
    user_texts: list[str] = []
    # Templates have passed these to the functions that lie between here and the next macro.
    arguments: list[str] = []
    functions = set()
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        owner: Any = frame.f_locals.get("self")
        if frame.f_code is Context.call.__code__:
            passed = (*frame.f_locals["args"], *frame.f_locals["kwargs"].values())
            arguments += [value for value in passed if isinstance(value, str)]
        elif issubclass(type(owner), generator_class) and owner not in generators:
            generators.append(owner)
            if owner.macro.package_name not in builtin:
                user_texts += arguments
            if owner.macro.name not in _MESSENGERS:
                arguments = []
        functions.add(frame.f_code.co_name)
    # What is left was passed by a node's own template, which is no macro.
    user_texts += arguments
    if generators:
        user_texts += _node_texts(generators[-1].context)

    macros = [(each.macro.package_name, each.macro.name) for each in generators]
    names = {name for _, name in macros}
    return Caller(
        in_hook=not functions.isdisjoint(_PROJECT_HOOK_RUNNERS) or "run_hooks" in names,
        granting="apply_grants" in names,
        for_template=bool(generators) and "execute_macro" not in functions,
        macros=tuple((package, name) for package, name in macros if package not in builtin),
        user_texts=tuple(user_texts),
    )


def _node_texts(context: dict[str, Any]) -> list[str]:
    """Give the node's texts that dbt's own materializations paste into their statements."""
    node = context.get("model") or {}
    config = node.get("config") or {}
    texts = [config.get("sql_header")]
    if node.get("language") != "python":
        texts.append(node.get("compiled_code"))
    return [str(text) for text in texts if text]
