"""textmill as a user gets it: installed outside the checkout, with no server running."""

import ipaddress
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from helpers import ROOT

pytestmark = pytest.mark.slow
PIP = [sys.executable, "-m", "pip"]
SHORT = ["models.encoder.steps=5", "models.vectors.epochs=1", "compute.train.workers=2"]
SHORT += ["models.knowledgeable.steps=5", "models.entity-vectors={method: transe, epochs: 1}"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed in a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    listed = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)
    return folder


def install(requirement, folder):
    """An environment with its own textmill, which borrows the libraries of this one."""
    venv.create(folder, symlinks=True)
    python = folder / "bin/python"
    subprocess.run([*PIP, "--python", python, "install", "--no-deps", requirement], check=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_paths()["purelib"])
    where = [python, "-c", "import textmill.flows as flows; print(flows.__file__)"]
    assert subprocess.check_output(where, cwd=folder, text=True).startswith(str(packages))
    return folder / "bin/textmill"


@pytest.fixture(scope="module")
def textmill(repository, tmp_path_factory):
    """The command of an installed wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "-w", folder, repository], check=True)
    return install(next(folder.glob("*.whl")), folder / "environment")


def installed_files(textmill):
    [package] = textmill.parents[1].glob("lib/*/site-packages/textmill")
    files = (path for path in package.rglob("*.*") if path.suffix != ".pyc")
    return {path.relative_to(package).as_posix(): path.read_bytes() for path in files}


def run_demo(command, folder):
    """In a project that has packages named as ours are."""
    for name in ("flows", "schemas"):
        (folder / name).mkdir(parents=True)
        (folder / name / "__init__.py").write_text("raise RuntimeError('the wrong package')")
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("PREFECT", "RAY", "GLOO"))
    }
    for name in ("CI", "DO_NOT_TRACK"):  # either would silence Prefect in textmill's stead
        environment.pop(name, None)
    environment |= {"PREFECT_HOME": str(folder / "prefect"), "PYTHONPATH": str(folder)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    for expected in ("near ", "A masked example", "token frequency", "textmill-demo/report.html"):
        assert expected in done.stdout
    assert (
        json.loads((folder / "textmill-demo/models/encoder/metrics.json").read_text())["steps"] == 5
    )


@pytest.mark.long
def test_a_git_url_installs_what_the_wheel_does(repository, textmill, tmp_path):
    cloned = install(f"git+{repository.as_uri()}", tmp_path / "environment")

    assert "flows/report/report.html" in installed_files(cloned)
    assert installed_files(cloned) == installed_files(textmill)
    assert "demo" in subprocess.check_output([cloned, "--help"], cwd=tmp_path, text=True)


@pytest.mark.long
def test_a_wheel_deploys_to_a_teams_server_and_its_worker_needs_no_checkout(
    textmill, prefect_server, recipe, tmp_path
):
    def call(*command):
        environment = os.environ | {"PREFECT_API_URL": prefect_server}
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=400)

    prefect = [textmill.with_name("python"), "-m", "prefect", "--no-prompt"]
    (tmp_path / "notes.yaml").write_text(json.dumps(recipe))

    call(*prefect, "work-pool", "create", "wheel", "--type", "process")
    call(textmill, "deploy", "notes.yaml", "--pool", "wheel", "--cron", "0 3 1 1 *")
    (tmp_path / "notes.yaml").unlink()
    call(*prefect, "deployment", "run", "textmill/notes-stage", "--param", "stage=words")
    call(*prefect, "worker", "start", "--pool", "wheel", "--run-once")

    state = json.loads((tmp_path / "workspace/workspace.json").read_text())
    assert list(state["stages"]) == ["documents", "chunks", "words"]


def test_a_read_only_install_runs_without_a_home(textmill, recipe, tmp_path):
    isolated = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.call([*isolated, "true"]):
        pytest.skip("this needs Linux's mount namespaces")
    installed = textmill.parents[1]
    read_only = ["sh", "-c", 'mount -o bind,ro "$0" "$0" && exec "$@"', installed]
    del recipe["models"]["encoder"]
    (tmp_path / "notes.yaml").write_text(json.dumps(recipe))
    environment = {"HOME": str(installed / "home"), "PATH": os.environ["PATH"]}
    for kernel in installed.rglob("*.nb[ic]"):
        kernel.unlink()

    command = [*isolated, *read_only, textmill, "run", "notes.yaml"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "workspace/models/vectors/vectors.txt").exists()


def test_the_demo_runs_from_a_wheel_and_addresses_only_loopback(textmill, tmp_path):
    """The network namespace has no route out, so even a fault here would reach nobody."""
    isolated = ["unshare", "--map-root-user", "--net"]
    if not all(map(shutil.which, ("unshare", "ip", "strace"))) or subprocess.call(
        [*isolated, "true"]
    ):
        pytest.skip("this needs Linux's network namespaces, ip and strace")
    traced = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg"]
    traced += ["-o", tmp_path / "trace"]
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

    run_demo([*isolated, *with_loopback, *traced, textmill, "demo", *SHORT], tmp_path / "project")

    trace = (tmp_path / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', trace))
    assert "127.0.0.1" in addresses
    assert [a for a in addresses if not ipaddress.ip_address(a).is_loopback] == []
    assert "htons(53)" not in trace
