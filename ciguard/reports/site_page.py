"""dbt's documentation page, with its data inside, as one file that loads nothing."""

import base64
import json
import mimetypes
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ciguard.model.errors import CiguardError
from ciguard.reports.escaping import source_hash

# The page's script fetches each of its two files so. Some versions of dbt add spaces.
_FETCH = re.compile(r'\w+\("(manifest|catalog)", ?"\1\.json" ?\+ ?\w+\)')
_READ = r'{label:"\1",data:JSON.parse(document.getElementById("dbt-\1").textContent)}'
# The page shows descriptions as text everywhere, except in its search results.
_HIGHLIGHT = re.compile(r"\.highlight ?= ?function ?\((\w+)\) ?\{(?= ?if ?\(!\w+\.query)")
_ESCAPE = r'\g<0>\1=\1&&String(\1).replace(/&/g,"&amp;").replace(/</g,"&lt;");'
_SCRIPT = re.compile(r"<script\b[^>]*>(.*?)</script>", re.DOTALL)
# The icon's address is a placeholder that dbt's build never fills in.
_LINK = re.compile(r'<link rel="(?:shortcut icon|canonical)"[^>]*>')
_START = "<head>"
# dbt's page is at least 960 pixels wide, and forbids zooming.
_NO_ZOOM = "minimum-scale=1,maximum-scale=1,"
_FOR_PHONES = files("ciguard.reports") / "templates" / "site.html"
_IMAGE = re.compile(r"(!\[[^\]]*\]\()([^)\s]+)")


@dataclass(frozen=True)
class Assets:
    """The folders that dbt would copy beside the page."""

    project_dir: Path
    folders: Sequence[str]

    def embedded(self, value: Any, is_markdown: bool = False) -> Any:
        """Copy a manifest, with the images of its descriptions inside those descriptions."""
        if isinstance(value, dict):
            markdown = ("description", "source_description", "block_contents")
            return {key: self.embedded(item, key in markdown) for key, item in value.items()}
        if is_markdown and isinstance(value, str):
            return _IMAGE.sub(lambda image: image[1] + self._address(image[2]), value)
        return value

    def _address(self, address: str) -> str:
        """Return a `data:` address for an image among the assets, and any other as it is."""
        file = (self.project_dir / unquote(address).lstrip("/")).resolve()
        kind, _ = mimetypes.guess_type(file.name)
        is_image = kind is not None and kind.startswith("image/")
        folders = [(self.project_dir / folder).resolve() for folder in self.folders]
        if not (is_image and any(map(file.is_relative_to, folders)) and file.is_file()):
            return address
        content = base64.b64encode(file.read_bytes()).decode()
        return f"data:{kind};base64,{content}"


def render(page: str, manifest: Mapping[str, Any], catalog: Mapping[str, Any]) -> str:
    # The browser would try to load an icon's address before the page has filled it in.
    page = _LINK.sub("", page).replace(' xlink:href="{{', ' xlink:href="" ng-attr-xlink:href="{{')
    page, fetches = _FETCH.subn(_READ, page)
    page, highlights = _HIGHLIGHT.subn(_ESCAPE, page)
    if (fetches, highlights) != (2, 1) or _START not in page:
        raise CiguardError(
            "This version of dbt has a documentation page that ciguard does not know.",
            "Use dbt 1.6 to 1.12, or `dbt docs generate --static`.",
        )
    page = page.replace(_NO_ZOOM, "") + _FOR_PHONES.read_text(encoding="utf-8")
    scripts = " ".join(map(source_hash, _SCRIPT.findall(page)))
    policy = (
        f"default-src 'none'; script-src {scripts} 'unsafe-eval'; "
        "style-src 'unsafe-inline'; img-src data:; font-src data:"
    )
    additions = (
        '<meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"{_data('manifest', manifest)}{_data('catalog', catalog)}"
    )
    return page.replace(_START, _START + additions, 1)


def _data(name: str, value: Mapping[str, Any]) -> str:
    """Write a value as an element of the page, from which its script reads it."""
    # Without `<`, no text can end the element or open a comment in it.
    text = json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")
    return f'<script type="application/json" id="dbt-{name}">{text}</script>'
