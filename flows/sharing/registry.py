"""`textmill register`: MLflow gets each published version, and an alias on the current one."""

import os
import re
from collections.abc import Callable
from typing import Any

from ...schemas.errors import TextmillError
from ...schemas.extras import require_extra
from ...schemas.storage.paths import Location, local_copy, locate, relative_path
from ...schemas.workspace.ownership import shared_files
from ...schemas.workspace.versions import Versions, find_model, version_label
from ...schemas.workspace.workspace import Registration, Workspace
from ..tracking.trackers import mlflow_client
from .permission import require_shareable

ALIAS = "published"
CONTENT_TAG = "textmill.content"
SERVER_VARIABLE = "MLFLOW_TRACKING_URI"


def register(model: str, registered_name: str | None, say: Callable[[str], None]) -> str:
    workspace, name = _workspace_model(model)
    server = os.environ.get(SERVER_VARIABLE)
    if not server:
        raise TextmillError(f"Set {SERVER_VARIABLE} to the MLflow server that has the registry.")
    registered_name = registered_name or f"{workspace.root.name}-{name}"
    if not re.fullmatch(r"[\w. -]+", registered_name):
        raise TextmillError(f"MLflow cannot name a model {registered_name!r}. Give another --name.")
    registration = Registration(
        server=_without_password(server), name=registered_name, workspace=_address(workspace)
    )
    with workspace.locked(say):
        return _send(workspace, name, registration)


def unregister(model: str, say: Callable[[str], None]) -> str:
    workspace, name = _workspace_model(model)
    with workspace.locked(say), workspace.updating_state() as state:
        state.registered = {key: each for key, each in state.registered.items() if key != name}
    return f"MLflow no longer follows {name}. What it holds is left as it is."


def follow(workspace: Workspace, name: str) -> str:
    """Moves a registered model's alias if it lags, and says so. The caller holds the lock."""
    registration = workspace.read_state().registered.get(name)
    if not registration or registration.version == Versions(workspace.root, name).current():
        return ""
    if registration.workspace != _address(workspace):
        raise TextmillError(
            f"{name} was registered from {registration.workspace}, so MLflow's alias stays where "
            "it is. Run `textmill register` on this one, with --stop if it is only a copy."
        )
    return _send(workspace, name, registration)


def _send(workspace: Workspace, name: str, registration: Registration) -> str:
    require_extra("mlflow", "mlflow", "MLflow's registry")
    versions = Versions(workspace.root, name)
    number = versions.current() or 0
    folder = versions.path(number)
    require_shareable(folder, version_label(folder))
    content = workspace.manifest(relative_path(folder, workspace.root)).content
    given = os.environ.get(SERVER_VARIABLE, "")
    server = given if _without_password(given) == registration.server else registration.server
    try:
        client = mlflow_client(server)
        version = _registered_version(client, registration.name, folder, content)
        client.set_registered_model_alias(registration.name, ALIAS, version)
    except Exception as error:  # Each of MLflow's stores has errors of its own.
        cause = _without_password(str(error).strip().partition("\n")[0])
        raise TextmillError(
            f"{version_label(folder)} is published, but MLflow at {registration.server} has not "
            f"taken it: {cause}"
        ) from None
    with workspace.updating_state() as state:
        current = registration.model_copy(update={"version": number})
        state.registered = state.registered | {name: current}
    return f"models:/{registration.name}@{ALIAS} is {version_label(folder)}, as version {version}."


def _registered_version(client: Any, name: str, folder: Location, content: str) -> str:
    """The registry's number for this content, which is uploaded unless it is there."""
    named = f"name = '{name}'"
    if found := client.search_model_versions(f"{named} and tags.`{CONTENT_TAG}` = '{content}'"):
        return found[0].version
    if not client.search_registered_models(named):
        client.create_registered_model(name)
    experiment = client.get_experiment_by_name(name)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
    run = client.create_run(experiment_id, run_name=version_label(folder)).info
    with local_copy(folder) as copy:
        for file in shared_files(copy):
            client.log_artifact(run.run_id, str(file), relative_path(file.parent, copy.parent))
        source = f"{run.artifact_uri}/{copy.name}"
    client.set_terminated(run.run_id)
    tags = {CONTENT_TAG: content, "textmill.version": version_label(folder)}
    return client.create_model_version(name, source, run.run_id, tags).version


def _workspace_model(model: str) -> tuple[Workspace, str]:
    find_model(model)  # It explains what is missing.
    path = locate(model)
    if path.parent.name != "models" or not Versions(path.parent.parent, path.name).current():
        raise TextmillError(f"{model} is no published model. Name WORKSPACE/models/NAME.")
    return Workspace.existing(path.parent.parent), path.name


def _address(workspace: Workspace) -> str:
    root = workspace.root
    return os.path.realpath(root) if isinstance(root, os.PathLike) else str(root).partition("?")[0]


def _without_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
