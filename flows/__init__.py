"""What runs when: the stage graph, the Prefect flow, the command line and the report."""

from typing import TYPE_CHECKING

from ..schemas.lazy import exports

if TYPE_CHECKING:
    from .api import refresh, run
    from .engine.runner import Result

__all__ = ["Result", "refresh", "run"]

__getattr__ = exports(__name__, {"Result": ".engine.runner", "refresh": ".api", "run": ".api"})
