"""Makes the ModelDeployments that `mortise serve` runs, from its flags or from a file."""

from pathlib import Path

from mortise_common.api.spec import ModelDeployment
from mortise_common.documents import Document, FileError, read_documents
from mortise_common.documents.fields import validated
from mortise_common.errors import StartupError


def for_model(model: str, name: str | None, tool_format: str | None, **fields: object) -> ModelDeployment:
    spec = {"model": model, "toolFormat": tool_format or "auto", **fields}
    try:
        made = ModelDeployment.from_manifest({"metadata": {"name": name or model}, "spec": spec})
    except ValueError as error:
        raise StartupError(str(error).replace("spec.", "")) from None
    if any(adapter.name == made.metadata.name for adapter in made.spec.adapters or ()):
        raise StartupError(f"an adapter cannot have the model's own name, {made.metadata.name!r}")
    return made


def read(path: Path) -> list[ModelDeployment]:
    """Reads what `kubectl apply` takes: several documents, or a List. Other kinds of object are passed over."""
    models: dict[str, ModelDeployment] = {}
    for document in (item for each in read_documents(path) for item in _items(each)):
        if _is_another_kind(document.value):
            continue
        model = validated(document, ModelDeployment)
        if models.setdefault(model.metadata.name, model) is not model:
            raise document.error(f"there are two models named {model.metadata.name!r}", "metadata", "name")
    if not models:
        raise FileError(str(path), None, "it has no ModelDeployment")
    return list(models.values())


def _items(document: Document) -> list[Document]:
    if isinstance(document.value, dict) and "items" in document.value:
        document = document.part("items")
    if isinstance(document.value, list):
        return [document.part(index) for index, item in enumerate(document.value) if item is not None]
    return [] if document.value is None else [document]


def _is_another_kind(value: object) -> bool:
    """Returns whether an object is to be passed over. A misspelt kind in our own group is a mistake to report."""
    if not isinstance(value, dict) or value.get("kind", "ModelDeployment") == "ModelDeployment":
        return False
    return not str(value.get("apiVersion", "mortise.dev/")).startswith("mortise.dev/")
