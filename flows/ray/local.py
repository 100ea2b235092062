"""Starts Ray on this machine, so that it listens on loopback only and contacts no other host."""

import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...schemas.environment import environment
from ..reaper import descendants, reaping
from ..telemetry import RAY_ENVIRONMENT, start_ray

LOCAL_ENVIRONMENT = RAY_ENVIRONMENT | {
    # Otherwise Ray looks up a route to a public address, and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Ray is here for a few long-lived actors, so it need not start an idle worker for each core.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # By default its workers yield to every other program, which a training under --local does not.
    "RAY_worker_niceness": "0",
}
# Ray keeps the first token that it reads, so all the clusters of this process share one.
_TOKEN = secrets.token_hex(32)


@contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    """Starts Ray on this machine, unless this process is already connected to a cluster."""
    with environment(**LOCAL_ENVIRONMENT), tempfile.TemporaryDirectory(prefix="textmill-") as home:
        import ray
        from ray._private import ray_constants

        if ray.is_initialized():
            yield
            return
        ray_constants.ENABLE_RAY_CLUSTER = False  # read too early if Ray was already imported
        _prepare_home(Path(home))
        already_running = descendants()
        try:
            # Packages installed with `pip --user` must still be found from the new home folder.
            with environment(HOME=home, USERPROFILE=home, PYTHONUSERBASE=site.getuserbase()):
                start_ray(
                    "local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    object_store_memory=100 << 20,  # the data stays in the workspace
                )
            # Ray's agents would outlive a driver that is killed.
            with reaping(list(descendants() - already_running)):
                yield
        finally:
            ray.shutdown()


def _prepare_home(home: Path) -> None:
    # Even with its usage statistics off, Ray asks the clouds' metadata addresses where it runs,
    # unless it finds this file in its home folder.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    token_file = home / ".ray" / "auth_token"
    token_file.parent.mkdir(mode=0o700)
    token_file.touch(mode=0o600)
    token_file.write_text(_TOKEN)
