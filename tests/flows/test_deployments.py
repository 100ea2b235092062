import os
import subprocess

import pytest
import yaml

from helpers import TEXTMILL
from servers import free_port
from textmill.flows.form import form_of, submitted_recipe
from textmill.schemas import TextmillError
from textmill.schemas.loading import load_recipe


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

    found = load_recipe(submitted_recipe(schema, defaults, filled))

    assert found == load_recipe(recipe, ["models.encoder.size=base"])
    assert (found.models["encoder"].steps, found.models["encoder"].rate) == (10, 1e-4)


def test_a_default_that_was_edited_in_the_ui_counts_unless_a_run_sets_it_back(recipe):
    schema, defaults = form_of(load_recipe(recipe), one_stage=False)
    defaults["recipe"]["seed"] = 5

    seeds = [load_recipe(submitted_recipe(schema, defaults, f)).seed for f in ({}, {"seed": 0})]

    assert seeds == [5, 0]


def test_a_schedules_json_fields_are_read_and_its_empty_ones_change_nothing(recipe):
    recipe["compute"] = {"train": {"resources": {"kept": 1}}}
    schema, defaults = form_of(load_recipe(recipe), one_stage=False)
    empty = {"__prefect_kind": "json"}
    sent = {"train": {"resources": empty}, "data": {"resources": empty | {"value": '{"new": 2}'}}}

    compute = load_recipe(submitted_recipe(schema, defaults, {"compute": sent})).compute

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

    from textmill.flows.deployments import deploy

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
        (("news", "team", "daily"), "no cron schedule"),
        (("news", "team", "0 3 * * *", "Mars"), "no time zone"),
        (("a/b", "team"), "cannot hold '/'"),
    ],
)
def test_a_mistake_in_deploying_is_named(client, recipe, arguments, message):
    from textmill.flows.deployments import deploy

    with pytest.raises(TextmillError, match=message):
        deploy(load_recipe(recipe), *arguments)


def test_a_server_that_does_not_answer_is_named(recipe, tmp_path):
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    environment = os.environ | {"PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api"}

    command = [TEXTMILL, "deploy", tmp_path / "r.yaml"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "does not answer" in done.stderr
