import copy
import json
import os
import subprocess
import uuid

import pytest
import typer
import yaml

from helpers import TEXTMILL, VECTORS, build, manifest, sentences
from servers import free_port
from textmill.flows.cli.main import app
from textmill.flows.prefect.form import build_form, submitted_recipe
from textmill.flows.prefect.form_fields import HIDDEN, field_at, field_values
from textmill.flows.prefect.saved_parameters import carry_defaults
from textmill.schemas import TextmillError
from textmill.schemas.config.loading import load_recipe


def fields_of(schema, hidden=True):
    fields = schema.get("properties", {}) | (schema.get(HIDDEN, {}) if hidden else {})
    for field in fields.values():
        yield field
        yield from fields_of(field.get("items", field), hidden)


def stage_choices(recipe):
    schema, _ = build_form(load_recipe(recipe), one_stage=True)
    return schema["properties"]["stage"]["enum"]


def test_every_field_of_the_form_is_described(recipe):
    schema, _ = build_form(load_recipe(recipe), one_stage=True)

    assert len(list(fields_of(schema))) > 60
    assert [field["title"] for field in fields_of(schema) if not field.get("description")] == []


def test_the_form_shows_what_the_recipe_sets_and_a_few_common_keys(recipe):
    schema, defaults = build_form(load_recipe(recipe), one_stage=False)

    shown = {".".join(key[1:]) for key in field_values(schema, defaults)}

    assert {"corpus.validation", "models.vectors.window", "seed", "models.encoder.rate"} < shown
    assert not shown & {"models.vectors.x_max", "words.min_count", "refresh.keep"}
    assert len(list(fields_of(schema, hidden=False))) < 35
    assert all(field.get("properties", True) for field in fields_of(schema, hidden=False))


def test_a_hidden_key_is_set_by_a_parameter_or_an_override(recipe):
    schema, defaults = build_form(load_recipe(recipe), one_stage=False)
    hidden = {"models": {"vectors": {"x_max": 50}}, "words": {"min_count": 2}}

    submitted = submitted_recipe(schema, defaults, hidden, ["refresh.keep=9"])

    overrides = ["models.vectors.x_max=50", "words.min_count=2", "refresh.keep=9"]
    assert submitted == load_recipe(recipe, overrides)


def test_a_saved_default_of_a_hidden_key_is_kept_and_shown(recipe):
    old_schema, saved = build_form(load_recipe(recipe), one_stage=False)
    saved["recipe"]["words"] = {"min_count": 2}
    schema, _ = build_form(load_recipe(recipe, ["seed=1"]), one_stage=False)

    defaults, messages = carry_defaults(old_schema, saved, schema)

    assert messages == ["the defaults saved in the UI still hold: words.min_count=2."]
    assert defaults["recipe"]["words"] == {"min_count": 2}
    assert "min_count" in [field["title"] for field in fields_of(schema, hidden=False)]


def test_the_method_is_fixed_and_the_override_that_it_suggests_changes_it(recipe):
    schema, defaults = build_form(load_recipe(recipe), one_stage=False)
    method = field_at(schema, ("recipe", "models", "vectors", "method"))
    override = method["description"].split("`")[1].replace("OTHER", "skipgram")

    submitted = submitted_recipe(schema, defaults, defaults["recipe"], [override])

    assert method["enum"] == ["glove"]
    assert submitted.models["vectors"].method == "skipgram"


def test_only_the_stages_that_the_recipe_has_inputs_for_are_offered(recipe, tmp_path):
    triples_only = {
        "workspace": recipe["workspace"],
        "knowledge": {"triples": [str(tmp_path / "triples.tsv")]},
        "models": {"graph": {"method": "transe"}},
    }

    assert {"words", "masks", "encoder"} < set(stage_choices(recipe))
    assert not {"init", "tagger", "entities", "anchors"} & set(stage_choices(recipe))
    assert stage_choices(triples_only) == ["entities", "graph"]


@pytest.mark.slow
def test_every_stage_that_is_offered_can_be_built(recipe):
    recipe["models"] = {}

    for stage in stage_choices(recipe):
        build(recipe, stage=stage)


@pytest.mark.parametrize("whole", [True, False], ids=["form", "only the change"])
def test_one_changed_field_leaves_the_others_as_the_recipe_has_them(recipe, whole):
    recipe["corpus"]["encoding"] = "utf-8"
    schema, defaults = build_form(load_recipe(recipe), one_stage=False)
    filled = copy.deepcopy(defaults["recipe"]) if whole else {"models": {"encoder": {}}}
    filled["models"]["encoder"]["size"] = "base"

    submitted = submitted_recipe(schema, defaults, filled)

    assert submitted == load_recipe(recipe, ["models.encoder.size=base"])
    assert (submitted.models["encoder"].steps, submitted.models["encoder"].rate) == (10, 1e-4)


def test_a_default_that_was_edited_in_the_ui_counts_unless_a_run_sets_it_back(recipe):
    schema, defaults = build_form(load_recipe(recipe), one_stage=False)
    defaults["recipe"]["seed"] = 5

    seeds = [submitted_recipe(schema, defaults, f).seed for f in ({}, {"seed": 0})]

    assert seeds == [5, 0]


def test_a_schedules_json_fields_are_read_and_its_empty_ones_change_nothing(recipe):
    recipe["compute"] = {"train": {"resources": {"kept": 1}}}
    schema, defaults = build_form(load_recipe(recipe), one_stage=False)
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


@pytest.mark.slow
def test_deploying_again_replaces_its_own_schedule_and_keeps_the_users(client, recipe):
    from prefect.client.schemas.schedules import CronSchedule

    from textmill.flows.prefect.deployments import deploy

    names = deploy(load_recipe(recipe), "news", "team", "0 3 1 1 *")
    first = client.read_deployment_by_name("textmill/news")
    client.create_deployment_schedules(first.id, [(CronSchedule(cron="0 4 1 1 *"), False)])

    deploy(load_recipe(recipe, ["seed=7"]), "news", "team", "0 5 1 1 *", "Europe/Paris")
    deploy(load_recipe(recipe, ["seed=8"]), "news", "team")

    deployment = client.read_deployment(first.id)
    assert names == ["textmill/news", "textmill/news-stage", "textmill/news-refresh"]
    assert deployment.parameters["recipe"]["seed"] == 8
    schedules = {(s.schedule.cron, s.schedule.timezone, s.active) for s in deployment.schedules}
    assert schedules == {("0 4 1 1 *", None, False), ("0 5 1 1 *", "Europe/Paris", True)}
    for invalid in ({"seed": -1}, {"words": {"min_count": -1}}, {"words": {"misspelled": 1}}):
        with pytest.raises(Exception, match="409"):
            client.create_flow_run_from_deployment(first.id, parameters={"recipe": invalid})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("news", "taem"), "no work pool 'taem'. Did you mean 'team'"),
        (("news", "team", "daily"), "not a cron schedule"),
        (("news", "team", "0 3 * * *", "Mars"), "not a time zone"),
        (("a/b", "team"), "cannot hold '/'"),
    ],
)
@pytest.mark.slow
def test_a_mistake_in_deploying_is_named(client, recipe, arguments, message):
    from textmill.flows.prefect.deployments import deploy

    with pytest.raises(TextmillError, match=message):
        deploy(load_recipe(recipe), *arguments)


@pytest.mark.slow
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
        self.client = client
        self.folder = folder
        self.capsys = capsys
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
        """Returns what the command printed."""
        path = self.folder / f"{self.name}.yaml"
        path.write_text(yaml.safe_dump(self.recipe))
        command = ["deploy", str(path), "--pool", "team", *arguments]
        typer.main.get_command(app)(command, standalone_mode=False)
        return self.capsys.readouterr().out

    def deployment(self, suffix="-stage"):
        return self.client.read_deployment_by_name(f"textmill/{self.name}{suffix}")

    def form(self):
        return copy.deepcopy(self.deployment().parameters)

    def edit(self, suffix="-stage", **changes):
        from prefect.client.schemas.actions import DeploymentUpdate

        self.client.update_deployment(self.deployment(suffix).id, DeploymentUpdate(**changes))

    def submit(self, parameters):
        deployed = self.deployment().id
        return self.client.create_flow_run_from_deployment(deployed, parameters=parameters)

    def execute(self, run):
        from prefect.flow_engine import run_flow

        from textmill.flows.prefect_flow import pipeline

        run = self.client.read_flow_run(run.id)
        run_flow(pipeline, run, run.parameters)

    def kept_documents(self, workspace="runs/first"):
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
    for suffix in ("", "-stage", "-refresh"):
        client.delete_deployment(project.deployment(suffix).id)


@pytest.mark.slow
def test_a_runs_relative_paths_start_at_the_recipes_folder(project, tmp_path):
    project.deploy()
    form = project.form()
    form["recipe"]["workspace"] = "runs/second"
    project.execute(project.submit(form))
    overrides = ["workspace=../third", "corpus.sources=[all.jsonl]"]
    project.execute(project.submit({"overrides": overrides}))

    assert (project.kept_documents("runs/second"), project.kept_documents("../third")) == (30, 30)
    assert list((tmp_path / "worker").iterdir()) == []


@pytest.mark.slow
def test_a_worker_without_the_recipes_folder_takes_only_whole_paths(project, tmp_path):
    moved = tmp_path / "moved"
    project.deploy(f"workspace={moved}/runs/first", f"corpus.sources=[{moved}/all.jsonl]")
    project.folder = project.folder.rename(moved)

    project.execute(project.submit({}))

    assert project.kept_documents() == 30
    with pytest.raises(TextmillError, match="project, which is not a folder on this worker"):
        project.execute(project.submit({"recipe": {"workspace": "../second"}}))


@pytest.mark.parametrize(
    ("where", "kept"),
    [({"year": ["2025"]}, 20), ({}, 60), ({"lang": "en", "year": [2024, 2025]}, 20)],
)
@pytest.mark.slow
def test_an_edited_mapping_replaces_the_recipes(project, where, kept):
    project.deploy()
    form = project.form()
    form["recipe"]["corpus"]["where"] = {"__prefect_kind": "json", "value": json.dumps(where)}

    project.execute(project.submit(form))

    assert project.kept_documents() == kept


def test_a_mappings_example_is_the_json_that_its_editor_takes(recipe):
    schema, _ = build_form(load_recipe(recipe), one_stage=False)

    where = next(field for field in fields_of(schema) if field["title"] == "where")

    assert '`{"lang": "en", "year": [2024, 2025]}`' in where["description"]


@pytest.mark.slow
def test_a_paused_schedule_stays_paused_and_goes_with_its_key(project):
    project.recipe["refresh"] = {"cron": "0 3 1 1 *"}
    project.deploy("--cron", "0 1 1 1 *")
    for suffix in ("", "-refresh"):
        deployment = project.deployment(suffix)
        project.client.update_deployment_schedule(
            deployment.id, deployment.schedules[0].id, active=False
        )

    assert "its schedule stays paused" in project.deploy("--cron", "0 2 1 1 *")
    assert project.refresh_schedules() == [("0 3 1 1 *", False)]
    [schedule] = project.deployment("").schedules
    assert (schedule.schedule.cron, schedule.active) == ("0 2 1 1 *", False)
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
    deployment = project.deployment("-refresh")
    project.client.delete_deployment_schedule(deployment.id, deployment.schedules[0].id)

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

    deployment = project.deployment()
    recipe = deployment.parameters["recipe"]
    vectors = recipe["models"]["vectors"]
    assert (vectors["epochs"], vectors["dim"], recipe["corpus"]["where"]) == (7, 16, {})
    assert (deployment.parameters["stage"], deployment.parameters["overrides"]) == (
        "words",
        ["seed=3"],
    )
    assert (deployment.tags, deployment.description) == (["nightly"], "Ours.")
    assert deployment.global_concurrency_limit.limit == 2
    assert "models.vectors.dim=48 is dropped, as the recipe changed that key" in printed
    assert "refresh.keep=9 is dropped, as the recipe changed that key" in printed
    assert "models.gone.dim=5 is dropped, as the recipe has no such part" in printed
    assert "models.other.x_max=50 is dropped, as it does not fit" in printed
    assert "still hold: corpus.where={}, models.vectors.epochs=7" in printed
    project.execute(project.submit({}))
    assert project.kept_documents() == 60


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

    project.execute(waiting)
    assert project.kept_documents("runs/second") == 20
    [schedule] = project.deployment().schedules
    assert schedule.parameters["recipe"] == {"workspace": form["recipe"]["workspace"]}


@pytest.mark.slow
def test_a_deployment_that_knows_only_its_recipe_runs_and_is_brought_up_to_date(project):
    """The first release made its deployments so."""
    project.deploy()
    schema = project.deployment().parameter_openapi_schema
    form = project.form()
    form["recipe"]["corpus"]["where"] = {}
    bare = {key: schema[key] for key in ("type", "properties", "x-textmill-recipe")}
    project.edit(parameters=form, parameter_openapi_schema=bare)

    project.execute(project.submit({}))

    assert project.kept_documents() == 60
    with pytest.raises(TextmillError, match="deploy the recipe again"):
        project.execute(project.submit({"overrides": ["workspace=second"]}))
    assert "Save any that were yours again: corpus.where={}." in project.deploy()


@pytest.mark.slow
def test_an_invalid_save_is_shown_until_the_next_valid_one(project, recipe):
    from textmill.flows.prefect.deployments import ERROR_TAG, deploy, show_recipe_error

    deploy(load_recipe(recipe), project.name, "team", served=True)
    project.edit(tags=["nightly"], description="Ours.")

    show_recipe_error(project.name, "The first error.")
    show_recipe_error(project.name, "The second error.")

    deployment = project.deployment()
    assert set(deployment.tags) == {"nightly", ERROR_TAG}
    assert deployment.description.endswith("The second error.\n\nOurs.")
    assert "The first error." not in deployment.model_dump_json()

    deploy(load_recipe(recipe), project.name, "team", served=True)

    deployment = project.deployment()
    assert (deployment.tags, deployment.description) == (["nightly"], "Ours.")
    assert "The second error." not in deployment.model_dump_json()


@pytest.mark.slow
def test_serving_does_not_take_over_what_was_deployed_from_another_folder(project, recipe):
    from textmill.flows.prefect.deployments import deploy

    project.deploy()
    before = project.form()

    with pytest.raises(TextmillError, match="Rename this recipe"):
        deploy(load_recipe(recipe), project.name, "team", served=True)
    assert project.form() == before
