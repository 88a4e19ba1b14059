"""Control lazy imports where another library is involved."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import LazyImportType

_is_deferral_allowed = threading.Event()


def allow_deferred_imports() -> None:
    """Enable `defer_imports`. It affects every thread, so only the CLI, which owns its process, may call this."""
    _is_deferral_allowed.set()


@contextmanager
def defer_imports(importers: tuple[str, ...], modules: tuple[str, ...]) -> Iterator[None]:
    """If allowed, make the imports of `modules` by `importers` lazy. Both are prefixes of module names."""
    if not _is_deferral_allowed.is_set():
        yield
        return
    previous_mode, previous_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(
        lambda importer, name, _: str(importer).startswith(importers) and name.startswith(modules)
    )
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)


def list_loaded_names(namespace: dict[str, object]) -> list[str]:
    """Return the names in a module's `namespace` that are not pending lazy imports, for use as its `__dir__`.

    freezegun reads every name that `dir()` lists while `datetime` is patched, and Pydantic models fail to import then.
    """
    return [name for name, value in namespace.items() if not isinstance(value, LazyImportType)]
