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


def test_empty_fields_and_yaml_s_guesses_get_the_field_s_type(tmp_path):
    path = tmp_path / "models.yaml"
    path.write_text(
        f"{ONE}  aliases:\n  env: null\n  revision: 1.10\n  fallbacks: [no]\n  options: {{extraKeys: yes}}\n"
    )
    spec = manifests.read(path)[0].spec
    assert (spec.aliases, spec.env, spec.revision, spec.fallbacks) == ([], [], "1.10", ["no"])
    assert spec.options.extra_keys is True


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "has no ModelDeployment"),
        (f"{ONE}---\n{ONE}", "line 9: there are two models named 'café'"),
        (f"{ONE}  toolFromat: hermes\n", r"line 6: spec.toolFromat: unknown field \(did you mean toolFormat\?\)"),
        (f"{ONE}  tool_format: hermes\n", "did you mean toolFormat"),
        (f"{ONE}  options:\n    extraKey: true\n", "line 7: spec.options.extraKey: .*did you mean extraKeys"),
        (f"{ONE}  env:\n  - name: A\n    vaule: b\n", "line 8: spec.env.0.vaule: .*did you mean value"),
        (f"{ONE}  aliasses:\n", "line 6: .*did you mean aliases"),
        (f"{ONE}  model: other\n", "line 6: the key 'model' is given twice, first on line 5"),
        (f"{SECRET}---\n{ONE}  replicas: -1\n", "line 10: spec.replicas"),
        (ONE.replace("org/model", ""), "line 5: spec.model: it is required"),
        (ONE.replace("kind: ModelDeployment", "kind: ModelDeploymnt"), "kind"),
        (f"{ONE}\treplicas: 1\n", "line 6"),
        (ONE.encode("latin-1"), "line 3: not UTF-8"),
    ],
)
def test_a_mistake_gets_one_line_with_the_file(read, content, words):
    with pytest.raises(StartupError, match=rf"\A[^\n]*models\.yaml[^\n]*{words}[^\n]*\Z"):
        read(content)
