"""dbt's partial parse, used only where it gives what a full parse would.

The cache holds only full parses. One is used in the set-up that it was made in, and only for
the edits that `safe_edits` allows.
"""

import json
import os
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ciguard.dbt.core import patches
from ciguard.dbt.core.installation import installed_distributions
from ciguard.dbt.core.parse_cache import PARSE_FILE, ParseCache
from ciguard.dbt.core.safe_edits import SafeEdits, UnsafeEditError
from ciguard.dbt.core.speedups import lasting_objects, quick_parse
from ciguard.dbt.core.variables import VariableReads, watch_clock
from ciguard.dbt.env_vars import named_in
from ciguard.dbt.sealing import METADATA_VARIABLES, Seal
from ciguard.model.digest import plain_data

# The files that read the clock are listed among dbt's hashes of projects, under a name that no
# project can have.
_CLOCK_FILES = "ciguard: clock"
# dbt compares dbt_project.yml itself, but not all of these.
_SETTINGS_FILES = ("catalogs.yml", "dependencies.yml", "packages.yml", "selectors.yml", "vars.yml")


@contextmanager
def safe_partial_parsing(reads: VariableReads, cache: ParseCache | None) -> Iterator[None]:
    """Let a `dbt parse` in this block start from the cache, but only where that is safe.

    dbt's own target folder must hold no parse, and is left without one.
    """

    def load(dbts_load: Any, loader: Any) -> Any:
        if cache is None:
            return dbts_load(loader)
        for file in cache.files():
            # Only a full parse may blame a change, so any failure leads to one.
            with suppress(Exception):
                opened = _seal(loader).open(file.read_bytes())
                if opened is None:
                    continue
                content, variables = opened
                manifest = _load_partially(loader, dbts_load, content)
                reads.by_project.update(variables)
                cache.served(file)
                return manifest
            _start_over(loader)
        return dbts_load(loader)

    def write(dbts_write: Any, loader: Any) -> None:
        # Where the clock was read outside any file, no part of the parse is known to last.
        # Nor is one with the models of other projects, whose files are not here.
        lasts = None not in clock_files and not loader.manifest.external_node_unique_ids
        if cache and loader.saved_manifest is None and lasts:
            content = _serialized(loader, dbts_write, clock_files)
            cache.keep(_sealed(loader, content, reads.by_project))

    with (
        watch_clock(reads) as clock_files,
        quick_parse(),
        _comparing_contents(),
        patches.LOAD_MANIFEST.around(load),
        patches.WRITE_PARSE_CACHE.around(write),
    ):
        yield


def _dbts_file(loader: Any) -> Path:
    return Path(loader.root_project.project_target_path, PARSE_FILE)


def _start_over(loader: Any) -> None:
    loader.__init__(loader.root_project, loader.all_projects, loader.macro_hook)


def _serialized(loader: Any, dbts_write: Any, clock_files: Set[str | None]) -> bytes:
    from dbt.contracts.files import FileHash

    manifest = loader.manifest
    listing = FileHash(name=json.dumps(list(clock_files)), checksum="")
    manifest.state_check.project_hashes[_CLOCK_FILES] = listing
    # dbt copies these variables into each parse, whether or not anything reads them.
    metadata_values, manifest.metadata.env = manifest.metadata.env, {}
    dbts_write(loader)
    manifest.metadata.env = metadata_values
    content = _dbts_file(loader).read_bytes()
    _dbts_file(loader).unlink()
    return content


def _sealed(loader: Any, content: bytes, variables: Set[str]) -> bytes:
    """Seal a parse. It shows only the variables' names that the project's own text shows."""
    texts = [file.contents or "" for file in loader.manifest.files.values()]
    for project in loader.all_projects.values():
        texts.append(Path(project.project_root, "dbt_project.yml").read_text("utf-8", "replace"))
    text = "\n".join(texts)
    # These may differ in each CI job, so they count only where some code reads them.
    metadata = {METADATA_VARIABLES} if "dbt_metadata_envs" in text else set()
    return _seal(loader).close(content, variables | metadata, public=named_in(text) | metadata)


def _load_partially(loader: Any, dbts_load: Any, cached: bytes) -> Any:
    """Run dbt's partial parse, and raise UnsafeEditError if it cannot be trusted."""
    copy = _dbts_file(loader)
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        copy.write_bytes(cached)
        with lasting_objects():
            _start_over(loader)
    finally:
        copy.unlink(missing_ok=True)
    saved = loader.saved_manifest
    if saved is None:
        raise UnsafeEditError("dbt cannot use the cache")
    edits = SafeEdits(saved, json.loads(saved.state_check.project_hashes[_CLOCK_FILES].name))

    def partial_parsing(dbts_partial_parsing: Any, saved_manifest: Any, files: Any) -> Any:
        edits.check_files(files)
        return dbts_partial_parsing(saved_manifest, files)

    with patches.PARTIAL_PARSING.around(partial_parsing):
        manifest = dbts_load(loader)
    edits.check_result(manifest)
    return manifest


def _seal(loader: Any) -> Seal:
    """Make the seal from all that a parse depends on, apart from the files that dbt compares."""
    from dbt.flags import get_flag_dict

    config = loader.root_project
    files = [Path(config.project_root, name) for name in _SETTINGS_FILES]
    inputs = (
        installed_distributions(),
        config.to_target_dict(),
        config.cli_vars,
        # With the password in the key, a variable's short value cannot be found by trying.
        config.credentials.to_dict(),
        # Some versions of dbt keep a plain hash of these.
        sorted(config.profile_env_vars.items()),
        sorted(name for name, value in get_flag_dict().items() if value is True),
        sorted(loader.all_projects),
        [file.read_bytes() if file.is_file() else None for file in files],
    )
    return Seal(ascii(plain_data(inputs)), os.environ)


@contextmanager
def _comparing_contents() -> Iterator[None]:
    """Make dbt tell an edited file by all of its content, and by nothing else."""
    from dbt.contracts.files import FileHash

    def load_file(dbts_load_file: Any, path: Any, kind: Any, project: str, saved_files: Any) -> Any:
        # dbt keeps a YAML file's cached content if, and only if, the file's time is the same.
        saved = saved_files.get(f"{project}://{path.original_file_path}")
        if hasattr(saved, "dfy"):
            content = Path(path.absolute_path).read_bytes().decode().strip()
            if FileHash.from_contents(content) == saved.checksum:
                path.modification_time = saved.path.modification_time
                return dbts_load_file(path, kind, project, saved_files)
        return dbts_load_file(path, kind, project, {})

    with (
        patches.LOAD_SOURCE_FILE.around(load_file),
        # dbt 1.12 hashes a file without its white space, which counts in strings, YAML and Python.
        patches.NORMALIZE_FILE.around(lambda _, contents: contents),
    ):
        yield
