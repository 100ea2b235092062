"""Libraries that are installed only with one of textmill's extras."""

from importlib.util import find_spec

from .errors import TextmillError


def require_extra(extra: str, module: str, user: str) -> None:
    """`user` is what needs the module."""
    if not find_spec(module):
        raise TextmillError(
            f"{user} needs {module}. Install textmill with its extra `{extra}`, as in: "
            f"pip install '.[{extra}]'"
        )
