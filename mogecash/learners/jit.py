"""Compiles functions with numba, and caches them on disk if a cache directory is writable."""

import ast
import hashlib
import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numba

_DIGEST_LENGTH = 12


def compile_cached(function: Callable[..., Any], **options: Any) -> Any:
    """Return `function` compiled by `numba.njit` with `options`, and cached on disk."""
    # numba checks only the function's own file, though it inlines functions and constants from others.
    # It names a cache file by the qualified name, so a digest in that name invalidates the cache.
    function.__qualname__ += f"_{_hash_dependencies(function.__module__)}"
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No cache directory is writable, so each process compiles its own.
        return numba.njit(**options)(function)


@cache
def _hash_dependencies(module_name: str) -> str:
    """Return a digest of the source of `module_name` and of all that it imports from its own package."""
    package_name = module_name.partition(".")[0]
    sources: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name in sources or name.partition(".")[0] != package_name:
            continue
        path = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        if not path.match("*.py"):
            continue
        sources[name] = path.read_bytes() if path.is_file() else b""
        pending.extend(_iter_imports(sources[name], sys.modules[name].__package__))
    content = b"\0".join(sources[name] for name in sorted(sources))
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def _iter_imports(source: bytes, package_name: str | None) -> Iterator[str]:
    """Yield the modules that the top-level statements of `source` import."""
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            parent = resolve_name("." * statement.level + (statement.module or ""), package_name)
            for alias in statement.names:
                submodule = f"{parent}.{alias.name}"
                yield submodule if submodule in sys.modules else parent
