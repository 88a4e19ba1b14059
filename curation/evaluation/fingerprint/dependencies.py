"""Record the modules, libraries, files and environment variables that the user's code reads."""

# The hooks run on every `open`, where pathlib is slow, and `Path.resolve` would follow symbolic links.
# ruff: noqa: PTH100, PTH109, PTH113, PTH120
import os
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from itertools import islice
from types import CodeType, FrameType, ModuleType
from typing import Any

from pydantic import AliasChoices
from pydantic_settings import BaseSettings

from curation._internal.workspace import WORKSPACE
from curation.evaluation.fingerprint.hashing import CREDENTIAL_NAME, Fingerprint, hash_path, hash_text
from curation.evaluation.fingerprint.libraries import find_libraries, get_site_directory, index_libraries, is_user_path

PATH, VARIABLE, LIBRARY = "the path ", "the environment variable ", "the library "
WRITTEN = "written"
"""The hash of a path that the evaluation wrote. Such a path is an output, so its content is not compared."""
MAX_VARIABLE_FRAMES = 8
"""How far the user's code may be from a variable read that it makes through a configuration library."""

_AUDIT_EVENTS = frozenset({"open", "os.rename", "os.listdir", "os.scandir", "sqlite3.connect", "subprocess.Popen"})
_SYSTEM_DIRECTORIES = ("/dev/", "/proc/", "/sys/", "/run/secrets/", "/var/run/secrets/")
_ENVIRON_MODULES = frozenset({"os", "collections.abc", "_collections_abc"})
_SHELL_VARIABLES = frozenset({"_", "OLDPWD", "PWD", "SHLVL", "PYTEST_CURRENT_TEST"})

_recorders: list[DependencyRecorder] = []
_thread_state = threading.local()


class DependencyRecorder:
    """Hashes each dependency when it is first read, so that an edit during the evaluation counts as a change."""

    def __init__(self, user_packages: Collection[str]) -> None:
        """Treat the installed `user_packages`, given by top-level name, as the user's code."""
        self._user_packages, self._project_directory = user_packages, os.getcwd() + os.sep
        self._initial_environment, self._initial_modules = dict(os.environ), frozenset(sys.modules)
        self._hashes: dict[str, str] = {"the Python version": hash_text(sys.version)}
        self._collected_hashes: dict[str, str] = {}
        self._scanned_modules: set[str] = set()
        self._library_packages: set[str] = set()
        self._variable_reads: set[tuple[str, CodeType]] = set()
        self._module_count = 0
        self._user_paths: dict[str, bool] = {}
        self._record_variable("PYTHONPATH")  # decides which file a lazy import loads

    @contextmanager
    def record(self) -> Iterator[None]:
        """Observe all threads within the block."""
        _install_hooks()
        _recorders.append(self)
        try:
            yield
        finally:
            _recorders.remove(self)

    def is_user_path(self, path: str) -> bool:
        """Return whether the file at `path` belongs to the user instead of a library."""
        if (is_user := self._user_paths.get(path)) is None:
            is_user = not path.startswith("<frozen ") and is_user_path(os.path.abspath(path), self._user_packages)
            self._user_paths[path] = is_user
        return is_user

    def was_import_observed(self, module_name: str) -> bool:
        """Return whether everything that `module_name` read at import is recorded."""
        return module_name not in self._initial_modules

    def collect_hashes(self) -> dict[str, str]:
        """Return the hash of each dependency that was read since the last call, by its description."""
        if len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            with _suspend_hooks():
                self._record_modules()
                self._record_settings_classes(BaseSettings)
        if self._hashes == self._collected_hashes:
            return {}
        previous_hashes, self._collected_hashes = self._collected_hashes, self._hashes.copy()
        return dict(self._collected_hashes.items() - previous_hashes.items())

    def rehash_dependencies(self, recorded_fingerprint: Fingerprint) -> Fingerprint:
        """Return the current hashes of the paths, variables and libraries in `recorded_fingerprint`."""
        current_fingerprint: Fingerprint = {}
        with _suspend_hooks():
            directories = set(filter(None, map(get_site_directory, map(str, sys.path))))
            indexes = [index_libraries(directory) for directory in directories]
            for library in {library for index in indexes for group in index.values() for library in group}:
                current_fingerprint.setdefault(LIBRARY + library.name, set()).add(library.digest)
            for name, hashes in recorded_fingerprint.items():
                if name.startswith(PATH):
                    # Several hashes mean that the file was edited during a resumed run.
                    digest = hash_path(name.removeprefix(PATH)) if len(hashes) == 1 else "edited"
                    current_fingerprint[name] = {WRITTEN if WRITTEN in hashes else digest}
                elif name.startswith(VARIABLE):
                    current_fingerprint[name] = {_hash_variable(name.removeprefix(VARIABLE), self._initial_environment)}
                elif name.startswith(LIBRARY):
                    current_fingerprint.setdefault(name, {"uninstalled"})
        return current_fingerprint

    def hash_final_variables(self) -> Fingerprint:
        """Hash the recorded variables as they are now. The user's code may have set some, as `load_dotenv` does."""
        environment, names = os.environ.copy(), [name for name in self._hashes.copy() if name.startswith(VARIABLE)]
        return {name: {_hash_variable(name.removeprefix(VARIABLE), environment)} for name in names}

    def handle_event(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        """Record the paths in the `arguments` of the audit event `event`, which `frame` raised."""
        if event == "subprocess.Popen":  # the script of a local MCP server, for example
            paths = [path for path in arguments[1][1:] if os.path.isfile(path)]
        else:
            paths = [arguments[1] if event == "os.rename" else arguments[0]]
        is_write = event == "os.rename" or (event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        for path in (os.path.abspath(os.fsdecode(path)) for path in paths if not isinstance(path, int | None)):
            if "__pycache__" in path and not is_write:
                path = source_from_cache(path)
            if self._is_ignored(path) or (event in ("os.listdir", "os.scandir") and self._is_import_root(path, frame)):
                continue
            if (path.endswith(".py") and not is_write) or self._is_user_access(path, frame):
                if is_write:
                    self._hashes |= {self._describe_path(item): WRITTEN for item in (path, os.path.dirname(path))}
                else:
                    self._record_path(path)

    def handle_variable_read(self, name: str, frame: FrameType) -> None:
        """Record the variable `name` if the user's code read it, or named it to the library that did, in `frame`."""
        while frame.f_globals.get("__name__") in _ENVIRON_MODULES and frame.f_back:
            frame = frame.f_back
        if (call_site := (name, frame.f_code)) in self._variable_reads:
            return
        self._variable_reads.add(call_site)
        for caller in islice(_iter_frames(frame), MAX_VARIABLE_FRAMES):
            if self.is_user_path(caller.f_code.co_filename):
                if caller is frame or name in caller.f_code.co_consts:
                    self._record_variable(name)
                return

    def _is_ignored(self, path: str) -> bool:
        is_internal = path.startswith((*_SYSTEM_DIRECTORIES, f"{self._project_directory}{WORKSPACE}{os.sep}"))
        return is_internal or "__pycache__" in path or not self.is_user_path(path)

    def _is_import_root(self, path: str, frame: FrameType) -> bool:
        """Reports are written to these directories, which are listed by every import."""
        is_import = frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib"))
        return is_import or path + os.sep == self._project_directory or path in sys.path

    def _is_user_access(self, path: str, frame: FrameType) -> bool:
        for caller in _iter_frames(frame):
            module_name = caller.f_globals.get("__name__", "")
            if self.is_user_path(caller.f_code.co_filename) or module_name.startswith("curation.guards."):
                return True
            if module_name.startswith(("curation.", "botocore.")):  # sets, results and AWS credentials
                return False
        return path.startswith(self._project_directory)  # a worker thread, as with `anyio.Path`

    def _describe_path(self, path: str) -> str:
        return PATH + path.removeprefix(self._project_directory)  # relative, since a project may be copied

    def _record_path(self, path: str) -> None:
        if (name := self._describe_path(path)) not in self._hashes:
            self._hashes[name] = hash_path(path)

    def _record_variable(self, name: str) -> None:
        if name not in _SHELL_VARIABLES and not CREDENTIAL_NAME.search(name):
            self._hashes[VARIABLE + name] = _hash_variable(name, self._initial_environment)

    def _record_modules(self) -> None:
        modules = sys.modules.copy()
        for name in sorted(modules.keys() - self._scanned_modules):  # a package precedes its modules
            if name.partition(".")[0] in self._library_packages or not issubclass(type(modules[name]), ModuleType):
                continue
            # `getattr` would trigger a lazy module's import.
            if not isinstance(path := object.__getattribute__(modules[name], "__dict__").get("__file__"), str):
                continue
            self._hashes |= {LIBRARY + library.name: library.digest for library in find_libraries(path)}
            if not self.is_user_path(path):
                self._library_packages.add(name)
                continue
            self._record_path(path := os.path.abspath(path))
            if not name.endswith("_main__"):
                self._hashes[f"the location of the module {name}"] = hash_text(self._describe_path(path))
        self._scanned_modules.update(modules)

    def _record_settings_classes(self, base: type[BaseSettings]) -> None:
        """Pydantic Settings copies the whole environment, so its reads do not show which variables matter."""
        for settings_class in base.__subclasses__():
            self._record_settings_classes(settings_class)
            if self.is_user_path(getattr(sys.modules.get(settings_class.__module__), "__file__", None) or "<frozen "):
                for name in _list_settings_variables(settings_class):
                    self._record_variable(name.upper())


def _list_settings_variables(settings_class: type[BaseSettings]) -> Iterable[str]:
    for name, field in settings_class.model_fields.items():
        yield settings_class.model_config.get("env_prefix", "") + name
        aliases = field.validation_alias
        choices = aliases.choices if isinstance(aliases, AliasChoices) else [aliases]
        yield from (alias for alias in choices if isinstance(alias, str))


def _hash_variable(name: str, environment: dict[str, str]) -> str:
    """Include the spellings that Pydantic Settings accepts: any case, and `NAME__FIELD` for a nested field."""
    matching_keys = (key for key in environment if f"{key.upper()}__".startswith(f"{name.upper()}__"))
    return hash_text(*sorted(f"{key}={environment[key]}" for key in matching_keys if not CREDENTIAL_NAME.search(key)))


def _iter_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


@contextmanager
def _suspend_hooks() -> Iterator[None]:
    """Hashing opens files, which must not be recorded."""
    _thread_state.is_suspended = True
    try:
        yield
    finally:
        _thread_state.is_suspended = False


@cache
def _install_hooks() -> None:
    """An audit hook cannot be removed, so both hooks stay installed, and do nothing without a recorder."""

    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _AUDIT_EVENTS and _recorders and not getattr(_thread_state, "is_suspended", False):
            for recorder in _recorders.copy():
                with _suspend_hooks(), suppress(Exception):  # an exception would abort the audited operation
                    recorder.handle_event(event, arguments, sys._getframe(1))

    def get_variable(environment: Any, key: Any) -> Any:
        if _recorders and isinstance(key, str | bytes) and not getattr(_thread_state, "is_suspended", False):
            for recorder in _recorders.copy():
                with _suspend_hooks():
                    recorder.handle_variable_read(os.fsdecode(key), sys._getframe(1))
        return original_get_variable(environment, key)

    sys.addaudithook(handle_event)
    environment_class: Any = type(os.environ)  # reading a variable raises no audit event
    original_get_variable, environment_class.__getitem__ = environment_class.__getitem__, get_variable
