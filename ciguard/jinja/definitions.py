"""What some text may reach, going by its words alone.

`dependencies` finds what can run, and a receipt's key holds just that. This also takes a macro that
a comment names, or that is another adapter's. It serves where too much is the safe side, as in
redaction, and where there is no `Project` yet.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from ciguard.model.graph import reachable
from ciguard.model.project import Macro

WORD = re.compile(r"\w+")
CALL = re.compile(r"\b(\w+)\s*\(")


class Definitions:
    """The texts of macros, and of whatever else is added, by the names that code uses for them."""

    def __init__(self, macros: Iterable[Macro], mention: re.Pattern[str] = WORD) -> None:
        self._mention = mention
        self.texts: dict[str, list[str]] = defaultdict(list)
        for macro in macros:
            for name in {macro.name, macro.dispatched_name}:
                self.texts[name].append(macro.code)

    def joined_with(self, code: str) -> str:
        """Give the code, followed by the definitions that it reaches, directly or not."""
        names = reachable(self.named_in(code), self._named_by)
        texts = [code]
        for name in sorted(names):
            texts += self.texts[name]
        return "\n".join(texts)

    def leading_to(self, is_wanted: Callable[[str], bool]) -> set[str]:
        """Give the names of the definitions that have a wanted text, or that reach one."""
        users = defaultdict(set)
        for name in self.texts:
            for used in self._named_by(name):
                users[used].add(name)
        wanted = [name for name, texts in self.texts.items() if any(map(is_wanted, texts))]
        return reachable(wanted, users.__getitem__)

    def named_in(self, code: str) -> set[str]:
        return self.texts.keys() & self._mention.findall(code)

    def _named_by(self, name: str) -> set[str]:
        return self.named_in("\n".join(self.texts[name]))
