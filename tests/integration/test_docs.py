"""Check the examples, commands and links in the Markdown documentation against the product."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
import yaml
from pydantic import BaseModel
from typer.main import get_command

import curation
from curation.cli import app
from curation.sets.labels import Label, append_labels
from curation.settings import Settings, load_settings
from tests.support.bedrock import build_passing_response, build_structured_output, build_tool_use, get_output_schema
from tests.support.paths import ROOT
from tests.support.prefect_server import delete_deployments, run_python_process, wait_until

README = ROOT / "README.md"
DOC_PAGES = sorted((ROOT / "docs").rglob("*.md"))
CODE_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
CLI_REFERENCE = ROOT / "docs/reference/cli.md"
PAGES = [README, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", ROOT / "benchmarks/README.md", *DOC_PAGES]


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


each_page = pytest.mark.parametrize("page", PAGES, ids=get_page_id)


def read_file(page):
    return page.read_text(encoding="utf-8")


def extract_code_blocks(text, *languages):
    return [code for language, code in CODE_FENCE.findall(text) if language in languages]


def extract_commands(text):
    lines = "".join(extract_code_blocks(text, "sh", "console", "yaml")).replace("\\\n", " ").splitlines()
    return [line.strip().removeprefix("- run: ").removeprefix("$ ") for line in lines if line.strip()]


def extract_curation_commands(text):
    matches = (re.match(r"(?:\w+=\S+ )*curation (.*)", line) for line in extract_commands(text))
    return [shlex.split(match[1], comments=True) for match in matches if match]


def read_prose(page):
    return CODE_FENCE.sub("", read_file(page))


def extract_anchors(page):
    return {
        re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
        for heading in re.findall(r"^#+ (.*)", read_prose(page), re.M)
    }


def resolve_command(arguments):
    command = get_command(app)
    while arguments and hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command, arguments


def respond_to_request(request):
    """Respond as the example agent (book the requested flight, or XY200 if it is sold out) or as a passing judge."""
    if not get_output_schema(request) or "'name': 'book_flight'" not in str(request.get("toolConfig")):
        return build_passing_response(request)
    last_message = str(request["messages"][-1])
    if "Booked" in last_message:
        return build_structured_output(request, {"flight_id": "XY200"})
    return build_tool_use("book_flight", {"flight_id": "XY100" if "Book XY100" in last_message else "XY200"})


def reject_control_case(url, cli):
    """Fetch the review page and reject the control by CSV import. test_review_page.py tests the page itself."""
    assert httpx.get(url, timeout=60).text.startswith("<!doctype html>")
    cases = yaml.safe_load(read_file(Path("golden_sets/booking/v1/cases.yaml")))["cases"]
    [control] = [case["name"] for case in cases if case["metadata"]["stratum"] == "control"]
    Path("labels.csv").write_text(f"case,decision\n{control},rejected\n")
    assert cli("labels", "import", "booking", "labels.csv").code == 0


def run_shell(line):
    result = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert result.returncode == 0, f"{line}\n{result.stdout}{result.stderr}"
    return result.stdout


def test_getting_started_runs_end_to_end(cli, golden_gate, bedrock, prefect_server, monkeypatch):
    page_text = read_file(ROOT / "docs/getting-started.md")
    application_source, gate_test_source = extract_code_blocks(page_text, "python")
    Path("app.py").write_text(application_source)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(sys.modules, "app", None)  # so that monkeypatch unloads the example module afterwards
    del sys.modules["app"]
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("BROWSER", "true")
    bedrock.responder = respond_to_request
    run_shell("git init")

    *steps, serve_command = (line for line in extract_commands(page_text) if not line.startswith("pip install"))
    for line in steps:
        arguments = shlex.split(line, comments=True)
        if arguments[:2] == ["curation", "review"]:
            with run_python_process("-um", *arguments, log="log") as process:
                reject_control_case(
                    wait_until(lambda: re.search(r"http://\S+", read_file(Path("log"))), process, "log")[0], cli
                )
        elif arguments[0] == "curation":
            result = cli(*arguments[1:])
            assert result.code == 0, (line, result.out, result.err)
        else:
            run_shell(line)

    staged_paths = set(run_shell("git diff --cached --name-only").split())
    assert {
        f"golden_sets/booking/{name}" for name in ("v2/cases.yaml", "labels.jsonl", "baseline.json")
    } <= staged_paths
    assert "Gate passed" in read_file(Path("gate.md")) and "flight_id" in read_file(Path("gate.xml"))
    exec(gate_test_source, namespace := {})
    namespace["test_booking_agent"](golden_gate)
    assert not bedrock.validation_errors

    settings_path = Path("curation.toml")
    settings_path.write_text(read_file(settings_path).replace('# sources = ["traces"]', 'sources = ["traces"]'))
    assert load_settings().sources == ["traces"]
    variable, *command = shlex.split(serve_command)
    server_environment = {variable.partition("=")[0]: str(prefect_server.base_url).rstrip("/")}
    try:
        with run_python_process("-um", *command, log="log", **server_environment) as process:
            wait_until(lambda: "ingest/daily" in read_file(Path("log")), process, "log")
    finally:
        delete_deployments(prefect_server)


def test_cli_reference_matches_the_generated_output():
    """Run the regeneration command from CONTRIBUTING.md, which writes under the temporary working directory."""
    [line] = [
        line for line in extract_commands(read_file(ROOT / "CONTRIBUTING.md")) if line.startswith(".venv/bin/typer ")
    ]
    output_path = CLI_REFERENCE.relative_to(ROOT)
    output_path.parent.mkdir(parents=True)
    subprocess.run([sys.executable, "-X", "utf8", "-m", "typer", *shlex.split(line)[1:]], check=True)
    assert read_file(CLI_REFERENCE) == read_file(output_path), f"{output_path} is out of date. Run: {line}"


# The code blocks of the CLI reference are usage patterns, not commands.
@pytest.mark.parametrize("page", [page for page in PAGES if page != CLI_REFERENCE], ids=get_page_id)
def test_every_command_parses(page):
    for tokens in extract_curation_commands(read_file(page)):
        command, arguments = resolve_command(tokens)
        command.make_context(command.name, arguments)


@each_page
def test_commands_named_in_prose_exist_with_their_options(page):
    for mention in re.findall(r"`curation ([a-z][^`]*)`", read_prose(page)):
        command, arguments = resolve_command(shlex.split(mention))
        options = {name for parameter in command.params for name in parameter.opts} | {"--help"}
        assert {word for word in arguments if word.startswith("--")} <= options, mention


@pytest.fixture(scope="module")
def reviewed_sets_directory(tmp_path_factory):
    """The example set, with a v2 that keeps three cases so that evaluation is fast."""
    from curation.review.editing import apply_labels

    sets_directory = shutil.copytree(ROOT / "golden_sets", tmp_path_factory.mktemp("reviewed") / "golden_sets")
    golden_set = curation.load_set("booking", out=sets_directory)
    approved_names = [case.name for case in golden_set.records if case.metadata.outcome == "success"][:3]
    labels = [
        Label(by="a-model", case=name, kind="axis", axis="task_completion", value="pass") for name in approved_names
    ]
    for case in golden_set.records:
        decision = "approved" if case.name in approved_names else "rejected"
        labels.append(Label(by="a-model", case=case.name, kind="decision", value=decision))
    append_labels(golden_set.location, labels)
    with chdir(sets_directory.parent):
        apply_labels(golden_set, load_settings(), now=datetime.now(UTC))
    return sets_directory


@pytest.mark.parametrize("name", ["sets", "evaluation", "gate", "calibration"])
def test_examples_run_on_the_example_set(name, reviewed_sets_directory, cli, bedrock, monkeypatch):
    """The fake model only fills in schemas, so any gate verdict is accepted, but no usage error."""
    from curation.demo import agent

    shutil.copytree(reviewed_sets_directory, "golden_sets")
    for module in ("app", "app.agent"):
        monkeypatch.setitem(sys.modules, module, agent)
    Path("curation.toml").write_text('[eval]\ntarget = "app:agent"\ndeps = "app:make_deps"\n')
    text = re.sub(r"eval booking@v\d", "eval booking@v2", read_file(ROOT / f"docs/guides/{name}.md"))
    case_name = curation.load_set("booking").records[0].name
    placeholders = {"NAME": case_name, "RESULTS": "results.json", "$GITHUB_STEP_SUMMARY": "summary.md"}
    if name == "gate":
        assert cli("eval", "booking", "--save", "results.json").out
    examples = extract_curation_commands(text)
    assert examples
    for arguments in examples:
        result = cli(*(placeholders.get(word, word) for word in arguments))
        assert result.code in ((0, 1, 3) if arguments[0] == "eval" else (0,)) and result.out, (arguments, result.err)


def test_sets_guide_example_loads_the_example_set(capsys):
    shutil.copytree(ROOT / "golden_sets", "golden_sets")
    exec(extract_code_blocks(read_file(ROOT / "docs/guides/sets.md"), "python")[0], namespace := {})
    assert namespace["dataset"].cases[0].inputs.prompt in capsys.readouterr().out


@each_page
def test_python_compiles_and_its_imports_resolve(page):
    for code in extract_code_blocks(read_file(page), "python"):
        compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute):
                source = ast.unparse(node)
                if re.match(r"(from |import )?curation\b[\w., ]*$", source):
                    exec(f"import curation\n{source}", {})


@each_page
def test_toml_is_valid_as_settings(page, monkeypatch):
    monkeypatch.delenv("CURATION_PRIVACY__NAME_MODEL")
    for code in extract_code_blocks(read_file(page), "toml"):
        Path("curation.toml").write_text(code)
        assert load_settings().model_fields_set == tomllib.loads(code).keys()


@each_page
def test_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\((?!https?://)([^)\s]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in extract_anchors(target)), link


@each_page
def test_repository_paths_named_in_prose_exist(page):
    for path in re.findall(r"`((?:curation|flows|tests|benchmarks|docs)/[\w./-]*)`", read_prose(page)):
        assert (ROOT / path).exists(), path


def test_the_readme_lists_every_page():
    assert {ROOT / path for path in re.findall(r"^\| \[.*?\]\((docs/.*?)\)", read_file(README), re.M)} == set(DOC_PAGES)


def test_the_settings_page_lists_exactly_the_settings():
    def iter_setting_names(model, prefix=""):
        for name, value in model:
            yield from iter_setting_names(value, f"{name}.") if isinstance(value, BaseModel) else [prefix + name]

    cells = re.findall(r"^\| (`.*?) \|", read_file(ROOT / "docs/reference/settings.md"), re.M)
    assert {name.removesuffix(".NAME") for name in re.findall(r"`(.*?)`", " ".join(cells))} == set(
        iter_setting_names(Settings())
    )


def test_internals_page_lists_exactly_the_packages():
    section = read_file(ROOT / "docs/internals.md").partition("\n## Packages\n")[2].partition("\n#")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.M)
    packages = {init_file.parent.name for init_file in (ROOT / "curation").glob("*/__init__.py")}
    assert set(re.findall(r"`(\w+)/`", " ".join(cells))) == packages | {"flows"}
