"""`textmill serve`, used through Prefect's UI in Chromium. The tests build on each other."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import httpx
import psutil
import pytest
import yaml
from browser import chromium_page

from helpers import TEXTMILL, build, small_recipe
from servers import free_port, wait_until

pytestmark = pytest.mark.slow
MARKUP = "<b>**bold**<b>"


def environment_in(folder):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT", "RAY"))}
    return inherited | {"PREFECT_HOME": str(folder / "prefect")}


@contextmanager
def serving(folder, port, *recipes):
    with (folder / "printed").open("w") as output:
        process = psutil.Popen(
            [TEXTMILL, "serve", *recipes, "--port", str(port)],
            cwd=folder,
            env=environment_in(folder),
            stdout=output,
            stderr=output,
        )
    try:
        wait_until(lambda: "The UI is at" in (folder / "printed").read_text(), process)
        yield process
    finally:
        with suppress(psutil.Error):
            process.terminate()
        process.wait(90)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("this needs chromium")
    folder = tmp_path_factory.mktemp("served")
    port = free_port()
    (folder / f"{MARKUP}.txt").write_text("bread butter 9\nbread anchor 1\nsailor anchor 8\n")
    recipe = small_recipe(folder) | {"evaluation": {"similarity": [str(folder / f"{MARKUP}.txt")]}}
    recipe["models"]["encoder"]["checkpoint_seconds"] = 600  # so that the form shows this key
    (folder / "notes.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    old = recipe | {"workspace": "old", "refresh": {"cron": "0 3 1 1 *"}}
    (folder / "old.yaml").write_text(yaml.safe_dump(old))
    with serving(folder, port, "notes.yaml", "old.yaml") as process:
        url = f"http://127.0.0.1:{port}"
        yield SimpleNamespace(url=url, port=port, process=process, folder=folder, recipe=recipe)


@pytest.fixture
def page(served):
    requested = []
    with chromium_page(1400) as page:
        page.set_default_timeout(90_000)
        page.on("request", lambda request: requested.append(request.url))
        yield page
    assert [url for url in requested if not url.startswith((served.url, "data:", "blob:"))] == []


def flow_runs(served):
    time.sleep(1)  # as in state_of
    return httpx.post(f"{served.url}/api/flow_runs/filter", timeout=60).json()


def deployment(served, name):
    return httpx.get(f"{served.url}/api/deployments/name/textmill/{name}", timeout=60).json()


def query_database(served, query, *values):
    with closing(sqlite3.connect(served.folder / "prefect/prefect.db", 60)) as database:
        return database.execute(query, values).fetchall()


def task_states(served, run):
    return dict(
        query_database(served, "select name, state_type from task_run where flow_run_id = ?", run)
    )


def log_of(served, run):
    lines = query_database(served, "select message from log where flow_run_id = ?", run)
    return "\n".join(line for (line,) in lines)


def state_of(served, run):
    time.sleep(0.5)  # faster polling would take the server's CPU from the run
    return httpx.get(f"{served.url}/api/flow_runs/{run}", timeout=60).json()["state_type"]


def open_deployment(page, served, name):
    page.goto(f"{served.url}/v2/deployments")
    page.get_by_role("link", name=name, exact=True).click()
    page.wait_for_url("**/deployment/**")


def open_form(page, served, name):
    open_deployment(page, served, name)
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Custom run").click()


def press(page, button, request):
    with page.expect_response(request) as answer:
        page.get_by_role("button", name=button).click()
    assert answer.value.ok, answer.value.text()
    return answer.value.json()


def submit(page):
    return press(page, "Submit", "**/create_flow_run")["id"]


def await_end(served, run):
    wait_until(lambda: state_of(served, run) not in ("SCHEDULED", "PENDING", "RUNNING"))
    return state_of(served, run)


def open_tab(page, served, run, tab):
    page.goto(f"{served.url}/v2/runs/flow-run/{run}")
    page.get_by_role("tab", name=tab, exact=True).click()
    return page.get_by_role("tabpanel")


def epochs_of_vectors(page):
    """The encoder has such a field too, which is empty. Their order differs from page to page."""
    return page.get_by_role("spinbutton", name="epochs").and_(page.locator('[value="4"]'))


def start_long_training(page, served):
    open_form(page, served, "notes-stage")
    page.get_by_role("button", name="Select stage").click()
    page.get_by_role("option", name="encoder").click()
    page.get_by_role("spinbutton", name=re.compile("^steps")).first.fill("50000")
    page.get_by_role("spinbutton", name="checkpoint_seconds").fill("1")
    training = served.folder / "workspace/training/encoder"
    earlier = set(training.rglob("step-*"))
    run = submit(page)
    wait_until(lambda: set(training.rglob("step-*")) - earlier, served.process)
    return run


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_a_run_from_the_form_shows_its_stages_and_artifacts(served, page):
    open_form(page, served, "notes")
    page.get_by_text("The number of passes over the co-occurrence counts.").wait_for()
    page.get_by_text("This is fixed, since the other fields are the keys of glove.").wait_for()
    assert page.get_by_role("textbox", name="method").count() == 0
    assert page.get_by_role("button", name="Submit").bounding_box()["y"] < 5000
    epochs_of_vectors(page).fill("7")
    run = submit(page)

    assert await_end(served, run) == "COMPLETED"
    settings = json.loads((served.folder / "workspace/models/vectors/model.json").read_text())
    assert (settings["epochs"], settings["dim"], settings["window"]) == (7, 12, 4)
    tasks = open_tab(page, served, run, "Task Runs")
    for name in ("documents", "masks", "vectors", "encoder"):
        tasks.get_by_role("link", name=name, exact=True).wait_for()
    for artifact, text in (("documents-counters", "300"), ("vectors-scores", MARKUP)):
        open_tab(page, served, run, "Artifacts").get_by_role("heading", name=artifact).click()
        page.get_by_role("cell", name=text).first.wait_for()
    open_tab(page, served, run, "Artifacts").get_by_role("heading", name="encoder-curves").click()
    page.wait_for_function("document.querySelector('main img[src^=data]')?.naturalWidth > 100")


def test_the_runs_page_draws_a_graph_with_edges(served, page, tmp_path):
    """The graph is a canvas, so its edges are read from the answer that the page draws."""
    [run] = [run for run in flow_runs(served) if run["state_type"] == "COMPLETED"]

    with page.expect_response(lambda response: "/graph-v2" in response.url) as answer:
        page.goto(f"{served.url}/v2/runs/flow-run/{run['id']}")

    nodes = dict(answer.value.json()["nodes"])
    parents = {
        node["label"]: {nodes[parent["id"]]["label"] for parent in node["parents"]}
        for node in nodes.values()
    }
    assert parents["documents"] == set()
    assert parents["chunks"] == {"documents"}
    assert parents["vectors"] == {"lines", "cooccurrence"}
    assert parents["encoder"] == {"tokenizer", "shards", "masks"}
    page.locator("main canvas").first.wait_for()
    page.wait_for_timeout(2000)
    page.screenshot(path=tmp_path / "graph.png")
    assert "The report is " in log_of(served, run["id"])


def test_a_schedule_added_in_the_ui_fires_and_reuses_what_is_there(served, page):
    def fired():
        done = (r for r in flow_runs(served) if r["auto_scheduled"] and r["start_time"])
        return next((run["id"] for run in done), None)

    open_deployment(page, served, "notes")
    page.get_by_role("button", name="Schedule", exact=True).click()
    page.get_by_role("tab", name="Cron").click()
    page.get_by_role("textbox", name="Value").fill("* * * * *")
    press(page, "Save", "**/schedules")

    run = wait_until(fired)
    page.get_by_role("switch", name="toggle Every minute").click()

    assert await_end(served, run) == "COMPLETED"
    open_tab(page, served, run, "Task Runs").get_by_text("Reused").first.wait_for()
    settings = json.loads((served.folder / "workspace/models/vectors/model.json").read_text())
    assert (settings["epochs"], settings["words"]["lowercase"]) == (4, True)


def test_a_schedule_is_saved_once_though_the_database_was_locked(served):
    named = f"{served.url}/api/deployments/name/textmill/notes-stage"
    schedules = (
        f"{served.url}/api/deployments/{httpx.get(named, timeout=60).json()['id']}/schedules"
    )
    yearly = [{"schedule": {"cron": "0 0 1 1 *"}, "active": False}]
    database = sqlite3.connect(served.folder / "prefect/prefect.db", 60, check_same_thread=False)
    database.execute("begin immediate")
    threading.Timer(2, database.close).start()

    assert httpx.post(schedules, json=yearly, timeout=60).status_code == 201
    assert len(httpx.get(schedules, timeout=60).json()) == 1


def test_an_invalid_save_of_the_recipe_is_shown_in_the_ui(served, page):
    (served.folder / "notes.yaml").write_text(yaml.safe_dump(served.recipe | {"sede": 1}))
    wait_until(lambda: deployment(served, "notes")["tags"], served.process, seconds=60)

    page.goto(f"{served.url}/v2/deployments")
    page.get_by_text("recipe-is-invalid").first.wait_for()
    open_form(page, served, "notes")
    page.wait_for_url("**/run*")
    page.get_by_text("unknown key 'sede'. Did you mean 'seed'?").wait_for()


def test_an_edited_recipe_is_deployed_again_with_its_schedules(served):
    edited = served.recipe | {"tracking": []}
    (served.folder / "notes.yaml").write_text(yaml.safe_dump(edited))

    wait_until(
        lambda: deployment(served, "notes")["parameters"]["recipe"].get("tracking") == [],
        served.process,
    )

    assert deployment(served, "notes")["tags"] == []
    assert [schedule["active"] for schedule in deployment(served, "notes")["schedules"]] == [False]


def test_a_default_saved_with_edit_outlasts_a_save_of_the_recipe(served, page):
    def defaults():
        return deployment(served, "notes")["parameters"]["recipe"]

    page.goto(f"{served.url}/v2/deployments/deployment/{deployment(served, 'notes')['id']}/edit")
    epochs_of_vectors(page).fill("9")
    with page.expect_response(lambda answer: answer.request.method == "PATCH"):
        page.get_by_role("button", name="Save").click()

    edited = served.recipe | {"tracking": [], "refresh": {"keep": 7}}
    (served.folder / "notes.yaml").write_text(yaml.safe_dump(edited))

    wait_until(lambda: defaults().get("refresh") == {"keep": 7}, served.process)
    assert defaults()["models"]["vectors"]["epochs"] == 9
    message = "textmill/notes: the defaults saved in the UI still hold: models.vectors.epochs=9."
    wait_until(lambda: message in (served.folder / "printed").read_text(), seconds=30)


def test_a_recipe_whose_file_is_gone_is_paused_and_comes_back_as_it_was(served):
    def paused():
        return [deployment(served, f"old{kind}")["paused"] for kind in ("", "-stage", "-refresh")]

    url = f"{served.url}/api/deployments/{deployment(served, 'old-stage')['id']}"
    httpx.patch(url, json={"paused": True}, timeout=60).raise_for_status()

    away = (served.folder / "old.yaml").rename(served.folder / "away")
    try:
        wait_until(lambda: all(paused()), served.process, seconds=60)
    finally:
        away.rename(served.folder / "old.yaml")

    wait_until(lambda: paused() == [False, True, False], served.process, seconds=60)
    assert [each["active"] for each in deployment(served, "old-refresh")["schedules"]] == [True]


def test_another_recipe_can_be_deployed_to_the_served_pool(served):
    environment = environment_in(served.folder) | {"PREFECT_API_URL": f"{served.url}/api"}
    command = [TEXTMILL, "deploy", served.folder / "old.yaml", "--name", "team"]

    subprocess.run(command, env=environment, check=True)

    assert deployment(served, "team-refresh")["work_pool_name"] == "textmill"


def test_cancelling_ends_the_workers_and_frees_the_workspace(served, page):
    before = set(served.process.children(recursive=True))
    run = start_long_training(page, served)
    run_processes = set(served.process.children(recursive=True)) - before
    assert any("RayTrainWorker" in process.name() for process in run_processes)

    page.goto(f"{served.url}/v2/runs/flow-run/{run}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Cancel").click()
    press(page, "Cancel Flow Run", "**/set_state")

    wait_until(lambda: state_of(served, run) == "CANCELLED", seconds=120)
    wait_until(lambda: not alive(run_processes), seconds=60)
    assert build(served.recipe).built == []
    wait_until(lambda: "Finished in state" in log_of(served, run), seconds=60)
    assert "Crash" not in log_of(served, run)
    assert task_states(served, run)["encoder"] == "CANCELLED"


def test_ctrl_c_ends_everything_even_in_the_middle_of_a_run(served, page):
    run = start_long_training(page, served)
    descendants = served.process.children(recursive=True)
    page.goto("about:blank")

    served.process.send_signal(signal.SIGINT)

    assert served.process.wait(90) == 0
    wait_until(lambda: not alive(descendants), seconds=30)
    assert "Traceback" not in (served.folder / "printed").read_text()
    tasks = task_states(served, run)
    assert (tasks.pop("encoder"), set(tasks.values())) == ("CANCELLED", {"COMPLETED"})
    assert query_database(served, "select state_type from flow_run where id = ?", run) == [
        ("CANCELLED",)
    ]
    assert "Crash" not in log_of(served, run)


def test_a_restart_keeps_what_was_set_and_stops_what_is_no_longer_served(served):
    def waiting(name):
        query = "select id from flow_run where state_type = 'SCHEDULED' and deployment_id = ?"
        return query_database(served, query, deployment(served, name)["id"])

    with serving(served.folder, served.port, "notes.yaml"):
        assert deployment(served, "old-refresh")["paused"]
        assert waiting("old-refresh") == []
        assert not deployment(served, "team-refresh")["paused"]
        notes = deployment(served, "notes")
        assert (notes["paused"], notes["schedules"][0]["active"]) == (False, False)
        assert notes["parameters"]["recipe"]["models"]["vectors"]["epochs"] == 9

        url = f"{served.url}/api/deployments/{deployment(served, 'old')['id']}/create_flow_run"
        assert await_end(served, httpx.post(url, json={}, timeout=60).json()["id"]) == "FAILED"
    assert not (served.folder / "old").exists()
    assert "team-refresh is in this pool too" in (served.folder / "printed").read_text()
