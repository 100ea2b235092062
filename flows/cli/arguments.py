"""The arguments that several commands take."""

from typing import Annotated

from typer import Argument, Option

Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as words.min_count=2."),
]
RecipeArgument = Annotated[str, Argument(help="The recipe's YAML file.")]
WorkspaceArgument = Annotated[str, Argument(help="A workspace's folder or URL.")]
Output = Annotated[
    str, Option("--output", "-o", metavar="WORKSPACE", help="The workspace to write to.")
]
Local = Annotated[bool, Option("--local", help="Run in this process, without Prefect or Ray.")]
OneStage = Annotated[
    str | None, Option(metavar="NAME", help="Build only this stage or model, and its inputs.")
]
Force = Annotated[
    bool, Option("--force", help="Publish a new version even if the gate would refuse it.")
]
Replace = Annotated[bool, Option("--force", help="Replace files that exist, but never a source.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would run, and why.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[str, Option(help="Where the network runs: cpu, auto, cuda, cuda:N or mps.")]
