"""Libraries that are installed only with one of textmill's extras."""

from importlib.util import find_spec

from .errors import TextmillError


def require_extra(extra: str, module: str, needed_by: str) -> None:
    """Raises an error that says which extra to install, unless the module can be imported."""
    if not find_spec(module):
        raise TextmillError(
            f"{needed_by} needs {module}. Install textmill with its extra `{extra}`, as in: "
            f"pip install '.[{extra}]'"
        )
