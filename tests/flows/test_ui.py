"""`textmill serve`, used through Prefect's UI in Chromium. The tests build on each other."""

import json
import os
import re
import shutil
import signal
import sqlite3
import threading
from contextlib import closing, suppress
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


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("this needs chromium")
    folder, port = tmp_path_factory.mktemp("served"), free_port()
    (folder / f"{MARKUP}.txt").write_text("bread butter 9\nbread anchor 1\nsailor anchor 8\n")
    recipe = small_recipe(folder) | {"evaluation": {"similarity": [str(folder / f"{MARKUP}.txt")]}}
    (folder / "notes.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT", "RAY"))}
    with (folder / "printed").open("w") as output:
        process = psutil.Popen(
            [TEXTMILL, "serve", "notes.yaml", "--port", str(port)],
            cwd=folder,
            env=environment | {"PREFECT_HOME": str(folder / "prefect")},
            stdout=output,
            stderr=output,
        )
    try:
        wait_until(lambda: "The UI is at" in (folder / "printed").read_text(), process)
        url = f"http://127.0.0.1:{port}"
        yield SimpleNamespace(url=url, process=process, folder=folder, recipe=recipe)
    finally:
        with suppress(psutil.Error):
            process.terminate()
        process.wait(90)


@pytest.fixture
def page(served):
    asked = []
    with chromium_page(1400) as page:
        page.set_default_timeout(90_000)
        page.on("request", lambda request: asked.append(request.url))
        yield page
    assert [url for url in asked if not url.startswith((served.url, "data:", "blob:"))] == []


def flow_runs(served):
    return httpx.post(f"{served.url}/api/flow_runs/filter", timeout=60).json()


def state_of(served, run):
    return next(found for found in flow_runs(served) if found["id"] == run)["state_type"]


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


def start_long_training(page, served):
    open_form(page, served, "notes-stage")
    page.get_by_role("button", name="Select stage").click()
    page.get_by_role("option", name="encoder").click()
    page.get_by_role("spinbutton", name=re.compile("^steps")).first.fill("50000")
    for field in page.get_by_role("spinbutton", name="checkpoint_seconds").all():
        field.fill("1")
    training = served.folder / "workspace/training/encoder"
    earlier, run = set(training.rglob("step-*")), submit(page)
    wait_until(lambda: set(training.rglob("step-*")) - earlier, served.process)
    return run


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


def test_a_run_from_the_form_shows_its_stages_and_artifacts(served, page):
    open_form(page, served, "notes")
    page.get_by_text("Passes over the counts.").wait_for()
    page.get_by_role("spinbutton", name="epochs").first.fill("7")
    run = submit(page)

    assert await_end(served, run) == "COMPLETED"
    about = json.loads((served.folder / "workspace/models/vectors/model.json").read_text())
    assert (about["epochs"], about["dim"], about["window"]) == (7, 12, 4)
    tasks = open_tab(page, served, run, "Task Runs")
    for name in ("documents", "masks", "vectors", "encoder"):
        tasks.get_by_role("link", name=name, exact=True).wait_for()
    for artifact, text in (("documents-counters", "300"), ("vectors-scores", MARKUP)):
        open_tab(page, served, run, "Artifacts").get_by_role("heading", name=artifact).click()
        page.get_by_role("cell", name=text).first.wait_for()
    open_tab(page, served, run, "Artifacts").get_by_role("heading", name="encoder-curves").click()
    page.wait_for_function("document.querySelector('main img[src^=data]')?.naturalWidth > 100")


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
    about = json.loads((served.folder / "workspace/models/vectors/model.json").read_text())
    assert (about["epochs"], about["words"]["lowercase"]) == (4, True)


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


def test_an_edited_recipe_is_deployed_again_with_its_schedules(served):
    def deployment():
        return httpx.get(f"{served.url}/api/deployments/name/textmill/notes", timeout=60).json()

    edited = served.recipe | {"tracking": []}
    (served.folder / "notes.yaml").write_text(yaml.safe_dump(edited))

    wait_until(lambda: deployment()["parameters"]["recipe"]["tracking"] == [], served.process)

    assert [schedule["active"] for schedule in deployment()["schedules"]] == [False]


def test_cancelling_ends_the_workers_and_frees_the_workspace(served, page):
    before = set(served.process.children(recursive=True))
    run = start_long_training(page, served)
    theirs = set(served.process.children(recursive=True)) - before
    assert any("RayTrainWorker" in process.name() for process in theirs)

    page.goto(f"{served.url}/v2/runs/flow-run/{run}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Cancel").click()
    press(page, "Cancel Flow Run", "**/set_state")

    wait_until(lambda: state_of(served, run) == "CANCELLED", seconds=120)
    wait_until(lambda: not alive(theirs), seconds=60)
    assert build(served.recipe).built == []


def test_ctrl_c_ends_everything_even_in_the_middle_of_a_run(served, page):
    run = start_long_training(page, served)
    family = served.process.children(recursive=True)
    page.goto("about:blank")

    served.process.send_signal(signal.SIGINT)

    assert served.process.wait(90) == 0
    wait_until(lambda: not alive(family), seconds=30)
    assert "Traceback" not in (served.folder / "printed").read_text()
    with closing(sqlite3.connect(served.folder / "prefect/prefect.db")) as database:
        states = dict(database.execute("select id, state_type from flow_run"))
    assert states[run] == "CRASHED"
