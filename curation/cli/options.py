"""Arguments and options shared by several commands."""

from typing import Annotated

from typer import Argument, Option

SourcesArgument = Annotated[
    list[str] | None,
    Argument(metavar="SOURCE...", help="Files, directories, globs or URLs. [default: `sources` in settings]"),
]
SetArgument = Annotated[str, Argument(metavar="SET", help="name, name@v3 or a version directory.")]
SinceOption = Annotated[str | None, Option(help="A duration such as 30d, a UTC date or time, or `all`. [default: 30d]")]
UntilOption = Annotated[str | None, Option(help="A UTC date (inclusive) or time. [default: now]")]
OutOption = Annotated[str | None, Option(help="Directory that contains the sets. [default: golden_sets]")]
StoreOption = Annotated[str | None, Option(help="Run store directory or s3:// prefix. [default: .curation/store]")]
AuthorOption = Annotated[str | None, Option(help="Author of the labels. [default: Git's user name]")]
JsonOption = Annotated[bool, Option("--json", help="Print only JSON.")]
TargetOption = Annotated[str | None, Option(help="module:attr of a Pydantic AI Agent or a task function.")]
JudgeModelOption = Annotated[list[str] | None, Option(help="Judge model. Repeat the option for a voting panel.")]
MaxCostOption = Annotated[float | None, Option(help="Cost limit in US dollars. [default: 10]")]
StubsOption = Annotated[str | None, Option(help="module:attr of a dict of stubs for unrecorded tool calls.")]
ModelOption = Annotated[str | None, Option(help="Override the agent's model with a Bedrock or Pydantic AI model.")]
DepsOption = Annotated[str | None, Option(help="module:attr of a function from a case's inputs to deps.")]
