"""Starts a Ray on this machine that listens on loopback and calls nobody."""

import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...schemas.environment import environment
from ..reaper import descendants, guarding
from ..telemetry import RAY_ENVIRONMENT, start_ray

LOCAL_ENVIRONMENT = RAY_ENVIRONMENT | {
    # Otherwise Ray looks up a route to a public address, and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Ray is here for a few long actors, so it need not start an idle worker for each core.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
# Ray keeps the first token that it reads, so all that this process starts share one.
_TOKEN = secrets.token_hex(32)


@contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    """Starts Ray on this machine, unless this process has already joined one."""
    with environment(**LOCAL_ENVIRONMENT), tempfile.TemporaryDirectory(prefix="textmill-") as home:
        import ray
        from ray._private import ray_constants

        if ray.is_initialized():
            yield
            return
        ray_constants.ENABLE_RAY_CLUSTER = False  # read too early if Ray was already imported
        # Even with its statistics off, Ray asks the clouds' metadata addresses where it runs,
        # unless it finds this file in its home folder. So it gets a home of its own, from which
        # packages installed with `pip --user` must still be found.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, ".ray").mkdir(0o700)
        Path(home, ".ray", "auth_token").touch(0o600)
        Path(home, ".ray", "auth_token").write_text(_TOKEN)
        before = descendants()
        try:
            with environment(HOME=home, USERPROFILE=home, PYTHONUSERBASE=site.getuserbase()):
                start_ray(
                    "local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    object_store_memory=100 << 20,  # the data stays in the workspace
                )
            with guarding([*descendants() - before]):  # Ray's agents outlive a killed driver
                yield
        finally:
            ray.shutdown()
