import tomllib

from tests.chart.test_chart import ROOT


def test_every_file_of_the_package_gets_into_the_images():
    """.dockerignore is a list of what is let in, so a new package or kind of file could be left out unnoticed."""
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    allowed = tuple(f"{rule[1:]}/" for rule in rules if rule.startswith("!"))

    assert [package for package in packages["packages"] if not package.startswith(allowed)] == []
    assert [rule for rule in rules if not rule.startswith("!")] == ["*", "**/__pycache__", "**/*.so"]
