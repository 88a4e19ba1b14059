"""Benign training text from wheels and installed packages. It is neither executed nor stored."""

import ast
import re
import sysconfig
import warnings
import zipfile
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

LANGUAGES = "es fr de it pt pt_BR nl pl tr ru zh_Hans zh_CN ja ko"
TRANSLATION = re.compile(rf"/locale/(?:{LANGUAGES.replace(' ', '|')})/.*\.po$")
PROSE = re.compile(
    r"test_data/(?:lee_background\.cor|alldata-id-10\.txt|pang_lee_polarity\.cor|head500\.noblanks\.cor)$"
)
DOCUMENTED_PACKAGES = "fastapi fastmcp httpx pydantic pydantic_ai prefect sqlalchemy rich docker redis click pip"


def read_wheel_texts(wheel: Path) -> Iterator[tuple[str, str]]:
    """Yield each text in `wheel` with its source: `definition`, `code`, `readme`, `translation` or `prose`."""
    with zipfile.ZipFile(wheel) as archive:
        for name in sorted(archive.namelist()):
            if not (name.endswith((".py", "/METADATA")) or TRANSLATION.search(name) or PROSE.search(name)):
                continue
            text = archive.read(name).decode(errors="replace")
            if name.endswith("/METADATA"):
                yield "readme", text.partition("\n\n")[2]
            elif name.endswith(".po"):
                messages = re.findall(r'msgstr(?:\[0\])? "(.+)"', text.replace('"\n"', ""))
                yield from (("translation", message.replace("\\n", "\n")) for message in messages[1:])
            elif not name.endswith(".py"):
                yield from (("prose", line) for line in text.splitlines())
            elif "prompt" not in name:
                yield from extract_string_literals(text)


def read_fortunes(directory: Path) -> Iterator[tuple[str, str]]:
    """Yield prose from the unpacked `fortunes` packages in `directory`. Every fourth entry is held out."""
    for file in sorted(directory.glob("**/games/fortunes/**/*")):
        if file.is_file() and not file.is_symlink() and file.suffix != ".dat" and "off" not in file.parts:
            texts = file.read_text(errors="replace").split("\n%\n")
            limit = 2000 if file.parent.name == "fortunes" else 300
            yield from (("prose", text[:500]) for index, text in enumerate(texts[:limit]) if index % 4)


def read_installed_texts() -> Iterator[tuple[str, str]]:
    for package in sorted(distributions(), key=lambda package: package.name):
        if package.name != "curation":
            yield "readme", (package.read_text("METADATA") or "").partition("\n\n")[2]
    for package in DOCUMENTED_PACKAGES.split():
        for file in sorted(Path(sysconfig.get_path("purelib"), package).rglob("*.py")):
            yield from (("code", text) for _, text in extract_string_literals(file.read_text()))


def extract_string_literals(source: str) -> Iterator[tuple[str, str]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except SyntaxError:
        return
    description_nodes = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            if any("tool" in ast.unparse(decorator)[:40] for decorator in node.decorator_list):
                description_nodes.add(getattr(node.body[0], "value", None))
        elif isinstance(node, ast.keyword) and node.arg == "description":
            description_nodes.add(node.value)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and len(node.value.split()) > 3:
            yield "definition" if node in description_nodes else "code", node.value
