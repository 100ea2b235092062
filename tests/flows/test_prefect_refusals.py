"""How refusals and warnings show on a Prefect server."""

import json
import logging

import pytest
from streams import deliver, records, stream_recipe

from helpers import VECTORS, build
from servers import wait_until
from textmill.flows import refresh
from textmill.flows.engine.observer import Outcome
from textmill.flows.engine.runner import Result
from textmill.schemas import TextmillError
from textmill.schemas.workspace.workspace import Workspace

pytestmark = pytest.mark.slow


@pytest.fixture
def client(prefect_server):
    from prefect import get_client

    with get_client(sync_client=True) as client:
        yield client


def last_run(client):
    started = (run for run in client.read_flow_runs(sort="START_TIME_DESC") if run.start_time)
    return max(started, key=lambda run: run.start_time)


def warnings_of(client, run):
    from prefect.client.schemas.filters import LogFilter

    def whole_log():
        lines = client.read_logs(LogFilter(flow_run_id={"any_": [run.id]}))
        is_whole = any("Finished in" in line.message and not line.task_run_id for line in lines)
        return lines if is_whole else None

    lines = wait_until(whole_log, seconds=60)
    return [line.message for line in lines if line.level == logging.WARNING]


def artifacts_of(client, run):
    from prefect.client.schemas.filters import ArtifactFilter

    found = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [run.id]}))
    return {artifact.key: artifact for artifact in found}


def test_a_refused_refresh_says_so_and_claims_no_gain(client, tmp_path):
    from prefect.client.schemas.filters import FlowRunFilter

    def ended_tasks():
        found = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run.id]}))
        return {task.name: task.state for task in found if task.state.is_final()}

    recipe = stream_recipe(tmp_path, vectors=VECTORS)
    build(recipe)
    deliver(recipe, "good.jsonl", records("good", 30))
    assert refresh(recipe, local=True).metrics["vectors"]["refresh"]
    deliver(recipe, "more.jsonl", records("more", 30))
    (tmp_path / "inbox/broken.jsonl").write_text('{"text": "bread"}\n{"text": \n')

    result = refresh(recipe, ["refresh.rate_scale=1e38"])

    run = last_run(client)
    assert list(result.refused) == ["vectors"]
    assert (run.state.name, run.state.is_failed()) == ("Refused", True)
    assert f"vectors is not published: {result.refused['vectors']}" in run.state.message
    assert wait_until(lambda: ended_tasks().get("vectors"), seconds=60).name == "Refused"
    warnings = warnings_of(client, run)
    assert any(w.startswith("vectors: ") and result.refused["vectors"] in w for w in warnings)
    assert any("broken.jsonl" in warning for warning in warnings)
    scores = artifacts_of(client, run)["vectors-scores"]
    assert "of version 2, which stays published" in scores.description
    assert {row["version"] for row in json.loads(scores.data)} == {2}
    verdict = artifacts_of(client, run)["vectors-verdict"]
    assert "on version 2, which stays published" in verdict.description
    assert verdict.data.startswith("**Better than chance on held-out text.**")
    assert [row for row in json.loads(scores.data) if "→" in row["value"]] == []


def test_a_ray_jobs_warnings_and_comparisons_reach_prefect(client, recipe, capsys):
    from prefect import flow

    from textmill.flows.prefect.tasks import PrefectTasks
    from textmill.flows.ray import job_events

    build(recipe, stage="vectors")
    refused = Outcome(
        name="vectors",
        record=Workspace(recipe["workspace"]).record("vectors"),
        reused=False,
        refusal="it is worse",
        verdict="Version 2 is not published: it is worse.",
        comparison=[("error", "0.2 → 0.4")],
    )
    job = job_events.EventPrinter()
    job.warn("a.jsonl is set aside.")
    job.follow("vectors", [], lambda _: refused)
    job.emit("result", {"models": {}, "metrics": {}, "report": "report.html", "built": []})
    lines = capsys.readouterr().out.split(job_events.MARK)[1:]
    events = (job_events.Event(*json.loads(line)) for line in lines)

    flow(lambda: job_events.relay(events, PrefectTasks()), name="relay")()

    run = last_run(client)
    assert warnings_of(client, run) == ["a.jsonl is set aside.", f"vectors: {refused.verdict}"]
    compared = json.loads(artifacts_of(client, run)["vectors-comparison"].data)
    assert compared == [{"score": "error", "published → new": "0.2 → 0.4"}]


def test_a_workers_refused_run_logs_no_traceback(client, recipe, monkeypatch, caplog):
    from prefect.flow_engine import run_flow

    from textmill.flows import prefect_flow

    result = Result({}, {}, Workspace(recipe["workspace"]).report, [], {"vectors": "it is worse"})
    monkeypatch.setattr(prefect_flow, "run_on_ray", lambda *_: result)
    logger = logging.getLogger("prefect.flow_runs")  # the one that a worker's process passes

    with pytest.raises(TextmillError, match="vectors is not published: it is worse"):
        run_flow(prefect_flow.pipeline, parameters={"recipe": recipe}, error_logger=logger)

    assert "Finished in state Refused" in caplog.text
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("name", ["pipeline", "refreshing"])
def test_force_reaches_the_order(client, recipe, monkeypatch, name):
    from textmill.flows import prefect_flow

    orders, run = [], prefect_flow.run_on_ray
    monkeypatch.setattr(prefect_flow, "run_on_ray", lambda *a: orders.append(a[1]) or run(*a))

    getattr(prefect_flow, name)(recipe, stage="documents", force=True)

    assert [order.force for order in orders] == [True]
