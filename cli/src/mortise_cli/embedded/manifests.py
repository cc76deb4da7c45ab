"""The models to serve."""

from pathlib import Path

import yaml

from mortise_common.errors import StartupError
from mortise_common.spec import ModelDeployment


def for_model(model: str, name: str | None, tool_format: str | None, **fields: object) -> ModelDeployment:
    spec = {"model": model, "toolFormat": tool_format or "auto", **fields}
    try:
        return ModelDeployment.from_manifest({"metadata": {"name": name or model}, "spec": spec})
    except ValueError as error:
        raise StartupError(str(error).replace("spec.", "")) from None


def read(path: Path) -> list[ModelDeployment]:
    """Takes what `kubectl apply` takes: several documents, or a List. Other kinds of object are passed over."""
    documents = [each for document in _documents(path) for each in _items(document) if not _is_another_kind(each)]
    models: dict[str, ModelDeployment] = {}
    for number, document in enumerate(documents, start=1):
        try:
            model = ModelDeployment.from_manifest(document)
        except ValueError as error:
            raise StartupError(f"{path}, model {number}: {error}") from None
        if models.setdefault(model.metadata.name, model) is not model:
            raise StartupError(f"{path} has two models named {model.metadata.name!r}")
    if not models:
        raise StartupError(f"{path} has no ModelDeployment")
    return list(models.values())


def _documents(path: Path) -> list[object]:
    try:
        # As bytes, so that YAML's own rules find the encoding.
        return [document for document in yaml.safe_load_all(path.read_bytes()) if document is not None]
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise StartupError(f"{path}{place}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise StartupError(f"{path} is not valid YAML: {str(error).splitlines()[0]}") from None


def _items(document: object) -> list[object]:
    items = document.get("items") if isinstance(document, dict) else document
    return items if isinstance(items, list) else [document]


def _is_another_kind(document: object) -> bool:
    """A misspelt kind in our own group is not another kind, but a mistake to report."""
    if not isinstance(document, dict) or document.get("kind", "ModelDeployment") == "ModelDeployment":
        return False
    return not str(document.get("apiVersion", "mortise.dev/")).startswith("mortise.dev/")
