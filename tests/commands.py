"""Runs textmill's commands in the process of the test."""

from typer.testing import CliRunner

from textmill.flows.cli.main import app


def invoke(*arguments):
    """Returns the exit code and the output. A `TextmillError` is raised, and not printed."""
    return CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)


def call(*arguments):
    """Returns what a command that must succeed has printed."""
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout
