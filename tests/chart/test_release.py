"""The lock file, the version and the workflows."""

import re
import shutil
import subprocess
import tomllib

import pytest

from tests.chart.test_chart import CHART, ROOT, load

LOCK = (ROOT / "uv.lock").read_text()
WORKFLOWS = sorted((ROOT / ".github/workflows").iterdir())


def test_the_lock_has_a_hash_for_every_file_and_no_address_but_pypis():
    files = [
        file for each in tomllib.loads(LOCK)["package"] for file in (*each.get("wheels", ()), each.get("sdist")) if file
    ]

    assert all(file["hash"].startswith("sha256:") for file in files)
    assert set(re.findall(r"\w+://([^/\"]*)", LOCK)) == {"pypi.org", "files.pythonhosted.org"}


def test_the_lock_is_that_of_pyproject_toml():
    checked = subprocess.run(["uv", "lock", "--check", "--offline"], cwd=ROOT, capture_output=True, text=True)

    assert checked.returncode == 0, "run `make lock`"


def test_the_chart_and_the_scripts_have_the_projects_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = load(CHART / "Chart.yaml")
    script = '. scripts/versions.sh; echo "$VERSION $TORCH_VERSION"'

    assert chart["version"] == chart["appVersion"] == version, "run `make lock`"
    assert re.fullmatch(rf"{version} [\d.]+\n", subprocess.check_output(["sh", "-c", script], cwd=ROOT, text=True))
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="`make test-programs` installs it")
def test_the_workflows_pass_actionlint_and_call_our_targets():
    checked = subprocess.run(["actionlint", *WORKFLOWS], cwd=ROOT, capture_output=True, text=True)
    called = {target for path in WORKFLOWS for target in re.findall(r"\bmake ([a-z][\w-]*)", path.read_text())}
    called |= set(load(WORKFLOWS[1])["jobs"]["test"]["strategy"]["matrix"]["target"])

    assert checked.stdout == ""
    assert called <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
