import copy
import json
import os
import subprocess
import uuid

import pytest
import typer
import yaml

from helpers import TEXTMILL, VECTORS, manifest, sentences
from servers import free_port
from textmill.flows.cli.main import app
from textmill.flows.prefect.form import form_of, submitted_recipe
from textmill.schemas import TextmillError
from textmill.schemas.config.loading import load_recipe


def fields_of(schema):
    for field in schema.get("properties", {}).values():
        yield field
        yield from fields_of(field.get("items", field))


def test_every_field_of_the_form_is_described(recipe):
    schema, _ = form_of(load_recipe(recipe), one_stage=True)

    assert len([*fields_of(schema)]) > 60
    assert [field["title"] for field in fields_of(schema) if not field.get("description")] == []
    assert {"words", "masks", "encoder"} < set(schema["properties"]["stage"]["enum"])


@pytest.mark.parametrize("whole", [True, False], ids=["form", "only the change"])
def test_one_changed_field_leaves_the_others_as_the_recipe_has_them(recipe, whole):
    recipe["corpus"]["encoding"] = "utf-8"
    schema, defaults = form_of(load_recipe(recipe), one_stage=False)
    filled = (
        form_of(load_recipe(recipe), False)[1]["recipe"] if whole else {"models": {"encoder": {}}}
    )
    filled["models"]["encoder"]["size"] = "base"

    found = submitted_recipe(schema, defaults, filled)

    assert found == load_recipe(recipe, ["models.encoder.size=base"])
    assert (found.models["encoder"].steps, found.models["encoder"].rate) == (10, 1e-4)


def test_a_default_that_was_edited_in_the_ui_counts_unless_a_run_sets_it_back(recipe):
    schema, defaults = form_of(load_recipe(recipe), one_stage=False)
    defaults["recipe"]["seed"] = 5

    seeds = [submitted_recipe(schema, defaults, f).seed for f in ({}, {"seed": 0})]

    assert seeds == [5, 0]


def test_a_schedules_json_fields_are_read_and_its_empty_ones_change_nothing(recipe):
    recipe["compute"] = {"train": {"resources": {"kept": 1}}}
    schema, defaults = form_of(load_recipe(recipe), one_stage=False)
    empty = {"__prefect_kind": "json"}
    sent = {"train": {"resources": empty}, "data": {"resources": empty | {"value": '{"new": 2}'}}}

    compute = submitted_recipe(schema, defaults, {"compute": sent}).compute

    assert (compute.train.resources, compute.data.resources) == ({"kept": 1}, {"new": 2})


@pytest.fixture
def client(prefect_server):
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate

    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name="team", type="process"), overwrite=True)
        yield client


def test_deploying_again_replaces_its_own_schedule_and_keeps_the_users(client, recipe):
    from prefect.client.schemas.schedules import CronSchedule

    from textmill.flows.prefect.deployments import deploy

    names = deploy(load_recipe(recipe), "news", "team", "0 3 1 1 *")
    first = client.read_deployment_by_name("textmill/news")
    client.create_deployment_schedules(first.id, [(CronSchedule(cron="0 4 1 1 *"), False)])

    deploy(load_recipe(recipe, ["seed=7"]), "news", "team", "0 5 1 1 *", "Europe/Paris")
    deploy(load_recipe(recipe, ["seed=8"]), "news", "team")

    found = client.read_deployment(first.id)
    assert names == ["textmill/news", "textmill/news-stage", "textmill/news-refresh"]
    assert found.parameters["recipe"]["seed"] == 8
    schedules = {(s.schedule.cron, s.schedule.timezone, s.active) for s in found.schedules}
    assert schedules == {("0 4 1 1 *", None, False), ("0 5 1 1 *", "Europe/Paris", True)}
    with pytest.raises(Exception, match="409"):
        client.create_flow_run_from_deployment(first.id, parameters={"recipe": {"seed": -1}})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("news", "taem"), "no work pool 'taem'. Did you mean 'team'"),
        (("news", "team", "daily"), "not a cron schedule"),
        (("news", "team", "0 3 * * *", "Mars"), "not a time zone"),
        (("a/b", "team"), "cannot hold '/'"),
    ],
)
def test_a_mistake_in_deploying_is_named(client, recipe, arguments, message):
    from textmill.flows.prefect.deployments import deploy

    with pytest.raises(TextmillError, match=message):
        deploy(load_recipe(recipe), *arguments)


def test_a_server_that_does_not_answer_is_named(recipe, tmp_path):
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    environment = os.environ | {"PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api"}

    command = [TEXTMILL, "deploy", tmp_path / "r.yaml"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "does not answer" in done.stderr


class Project:
    """A recipe file with relative paths, as `textmill deploy` and a worker treat it."""

    def __init__(self, client, folder, capsys):
        self.client, self.folder, self.capsys = client, folder, capsys
        self.name = f"news-{uuid.uuid4().hex}"
        self.recipe = {
            "workspace": "runs/first",
            "corpus": {"sources": ["all.jsonl"], "where": {"lang": "en"}},
            "models": {"vectors": dict(VECTORS)},
        }
        # Of 60 records, 30 are English, 20 are of each year, and 10 are both.
        records = (
            {"text": text, "lang": ["en", "fr"][n % 2], "year": 2023 + n % 3}
            for n, text in enumerate(sentences(60))
        )
        folder.mkdir()
        (folder / "all.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))

    def deploy(self, *arguments):
        """Gives what is printed."""
        (path := self.folder / f"{self.name}.yaml").write_text(yaml.safe_dump(self.recipe))
        command = ["deploy", str(path), "--pool", "team", *arguments]
        typer.main.get_command(app)(command, standalone_mode=False)
        return self.capsys.readouterr().out

    def deployment(self, kind="-stage"):
        return self.client.read_deployment_by_name(f"textmill/{self.name}{kind}")

    def form(self):
        return copy.deepcopy(self.deployment().parameters)

    def edit(self, kind="-stage", **changes):
        from prefect.client.schemas.actions import DeploymentUpdate

        self.client.update_deployment(self.deployment(kind).id, DeploymentUpdate(**changes))

    def submit(self, parameters):
        deployed = self.deployment().id
        return self.client.create_flow_run_from_deployment(deployed, parameters=parameters)

    def carry_out(self, run):
        from prefect.flow_engine import run_flow

        from textmill.flows.prefect_flow import pipeline

        run = self.client.read_flow_run(run.id)
        run_flow(pipeline, run, run.parameters)

    def kept(self, workspace="runs/first"):
        counters = manifest({"workspace": self.folder / workspace}, "documents").counters
        return counters["train"] + counters.get("validation", 0)

    def refresh_schedules(self):
        return [(s.schedule.cron, s.active) for s in self.deployment("-refresh").schedules]


@pytest.fixture
def project(client, tmp_path, monkeypatch, capsys):
    (tmp_path / "worker").mkdir()
    monkeypatch.chdir(tmp_path / "worker")
    project = Project(client, tmp_path / "project", capsys)
    yield project
    for kind in ("", "-stage", "-refresh"):
        client.delete_deployment(project.deployment(kind).id)


@pytest.mark.slow
def test_a_runs_relative_paths_start_at_the_recipes_folder(project, tmp_path):
    project.deploy()
    form = project.form()
    form["recipe"]["workspace"] = "runs/second"
    project.carry_out(project.submit(form))
    overrides = ["workspace=../third", "corpus.sources=[all.jsonl]"]
    project.carry_out(project.submit({"overrides": overrides}))

    assert (project.kept("runs/second"), project.kept("../third")) == (30, 30)
    assert list((tmp_path / "worker").iterdir()) == []


@pytest.mark.slow
def test_a_worker_without_the_recipes_folder_takes_only_whole_paths(project, tmp_path):
    moved = tmp_path / "moved"
    project.deploy(f"workspace={moved}/runs/first", f"corpus.sources=[{moved}/all.jsonl]")
    project.folder = project.folder.rename(moved)

    project.carry_out(project.submit({}))

    assert project.kept() == 30
    with pytest.raises(TextmillError, match="project, which is not a folder on this worker"):
        project.carry_out(project.submit({"recipe": {"workspace": "../second"}}))


@pytest.mark.parametrize(
    ("where", "kept"),
    [({"year": ["2025"]}, 20), ({}, 60), ({"lang": "en", "year": [2024, 2025]}, 20)],
)
@pytest.mark.slow
def test_an_edited_mapping_replaces_the_recipes(project, where, kept):
    project.deploy()
    form = project.form()
    form["recipe"]["corpus"]["where"] = {"__prefect_kind": "json", "value": json.dumps(where)}

    project.carry_out(project.submit(form))

    assert project.kept() == kept


def test_a_mappings_example_is_the_json_that_its_editor_takes(recipe):
    schema, _ = form_of(load_recipe(recipe), one_stage=False)

    where = next(field for field in fields_of(schema) if field["title"] == "where")

    assert '`{"lang": "en", "year": [2024, 2025]}`' in where["description"]


@pytest.mark.slow
def test_a_paused_schedule_stays_paused_and_goes_with_its_key(project):
    project.recipe["refresh"] = {"cron": "0 3 1 1 *"}
    project.deploy("--cron", "0 1 1 1 *")
    for kind in ("", "-refresh"):
        found = project.deployment(kind)
        project.client.update_deployment_schedule(found.id, found.schedules[0].id, active=False)

    assert "its schedule stays paused" in project.deploy("--cron", "0 2 1 1 *")
    assert project.refresh_schedules() == [("0 3 1 1 *", False)]
    [own] = project.deployment("").schedules
    assert (own.schedule.cron, own.active) == ("0 2 1 1 *", False)
    project.deploy("refresh.cron=0 4 1 1 *")
    assert project.refresh_schedules() == [("0 4 1 1 *", False)]


@pytest.mark.slow
def test_deleting_refresh_cron_removes_its_schedule(project):
    project.deploy()
    project.deploy("refresh.cron=0 3 1 1 *")
    assert project.refresh_schedules() == [("0 3 1 1 *", True)]

    project.deploy()

    assert project.refresh_schedules() == [("0 * * * *", False)]


@pytest.mark.slow
def test_a_schedule_that_was_deleted_in_the_ui_does_not_come_back(project):
    project.deploy("refresh.cron=0 3 1 1 *")
    found = project.deployment("-refresh")
    project.client.delete_deployment_schedule(found.id, found.schedules[0].id)

    assert "was deleted in the UI" in project.deploy("refresh.cron=0 3 1 1 *")
    assert project.refresh_schedules() == []


@pytest.mark.slow
def test_what_edit_saved_survives_unless_the_recipe_changes_that_key(project):
    project.recipe["models"] |= {"gone": dict(VECTORS), "other": dict(VECTORS)}
    project.deploy()
    form = project.form() | {"stage": "words", "overrides": ["seed=3", "refresh.keep=9"]}
    form["recipe"]["corpus"]["where"] = {}
    form["recipe"]["models"]["vectors"] |= {"epochs": 7, "dim": 48}
    form["recipe"]["models"]["gone"]["dim"] = 5
    form["recipe"]["models"]["other"]["x_max"] = 50
    project.edit(parameters=form, tags=["nightly"], description="Ours.", concurrency_limit=2)
    project.recipe["models"] = {"vectors": VECTORS | {"dim": 16}, "other": {"method": "ppmi"}}

    printed = project.deploy("refresh.keep=2")
    project.deploy("refresh.keep=2")

    found = project.deployment()
    recipe, vectors = found.parameters["recipe"], found.parameters["recipe"]["models"]["vectors"]
    assert (vectors["epochs"], vectors["dim"], recipe["corpus"]["where"]) == (7, 16, {})
    assert (found.parameters["stage"], found.parameters["overrides"]) == ("words", ["seed=3"])
    assert (found.tags, found.description) == (["nightly"], "Ours.")
    assert found.global_concurrency_limit.limit == 2
    assert "models.vectors.dim=48 is dropped, as the recipe changed that key" in printed
    assert "refresh.keep=9 is dropped, as the recipe changed that key" in printed
    assert "models.gone.dim=5 is dropped, as the recipe has no such part" in printed
    assert "models.other.x_max=50 is dropped, as it does not fit" in printed
    assert "still hold: corpus.where={}, models.vectors.epochs=7" in printed
    project.carry_out(project.submit({}))
    assert project.kept() == 60


@pytest.mark.slow
def test_the_form_that_a_schedule_or_a_waiting_run_holds_does_not_undo_a_new_recipe(project):
    from prefect.client.schemas.schedules import CronSchedule

    project.deploy()
    form = project.form()
    form["recipe"]["workspace"] = str(project.folder / "runs/second")
    yearly = [(CronSchedule(cron="0 4 1 1 *"), False)]
    project.client.create_deployment_schedules(project.deployment().id, yearly, parameters=form)
    waiting = project.submit(form)

    project.deploy("corpus.where={year: 2025}")

    project.carry_out(waiting)
    assert project.kept("runs/second") == 20
    [schedule] = project.deployment().schedules
    assert schedule.parameters["recipe"] == {"workspace": form["recipe"]["workspace"]}


@pytest.mark.slow
def test_a_deployment_that_knows_only_its_recipe_runs_and_is_brought_up_to_date(project):
    """As the first release made them."""
    project.deploy()
    schema, form = project.deployment().parameter_openapi_schema, project.form()
    form["recipe"]["corpus"]["where"] = {}
    bare = {key: schema[key] for key in ("type", "properties", "x-textmill-recipe")}
    project.edit(parameters=form, parameter_openapi_schema=bare)

    project.carry_out(project.submit({}))

    assert project.kept() == 60
    with pytest.raises(TextmillError, match="deploy the recipe again"):
        project.carry_out(project.submit({"overrides": ["workspace=second"]}))
    assert "Save any that were yours again: corpus.where={}." in project.deploy()


@pytest.mark.slow
def test_serving_does_not_take_over_what_was_deployed_from_another_folder(project, recipe):
    from textmill.flows.prefect.deployments import deploy

    project.deploy()
    before = project.form()

    with pytest.raises(TextmillError, match="Rename this recipe"):
        deploy(load_recipe(recipe), project.name, "team", served=True)
    assert project.form() == before
