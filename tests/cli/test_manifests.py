import pytest

from mortise_cli.embedded import manifests
from mortise_common.errors import StartupError

ONE = "apiVersion: mortise.dev/v1alpha1\nkind: ModelDeployment\nmetadata: {name: café}\nspec:\n  model: org/model\n"
TWO = ONE.replace("café", "other")
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: token}\n"


@pytest.fixture
def read(tmp_path):
    def names_in(content):
        path = tmp_path / "models.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [model.metadata.name for model in manifests.read(path)]

    return names_in


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_people_save_them(read, encoding):
    text = f"---\n{ONE}---\n{SECRET}---\n{TWO}---\n"
    assert read(text.replace("\n", "\r\n").encode(encoding)) == ["café", "other"]


def test_the_output_of_kubectl_get_is_read(read):
    item = '{"kind": "ModelDeployment", "metadata": {"name": "a", "uid": "1"}, "spec": {"model": "m"}, "status": {}}'
    assert read(f'{{"apiVersion": "v1", "kind": "List", "items": [{item}]}}') == ["a"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "has no ModelDeployment"),
        (f"{ONE}---\n{ONE}", "two models named 'café'"),
        (f"{ONE}  toolFromat: hermes\n", "spec.toolFromat"),
        (ONE.replace("kind: ModelDeployment", "kind: ModelDeploymnt"), "kind"),
        (f"{ONE}\treplicas: 1\n", "line 6"),
        (ONE.encode("latin-1"), "not valid YAML"),
    ],
)
def test_a_mistake_gets_one_line_with_the_file(read, content, words):
    with pytest.raises(StartupError, match=rf"\A[^\n]*models\.yaml[^\n]*{words}[^\n]*\Z"):
        read(content)
