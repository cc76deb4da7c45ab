"""A key's list of models, with aliases and fallbacks."""

from dataclasses import dataclass, replace

import pytest

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.errors import UnknownModelError
from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.catalog.catalog import Catalog
from mortise_gateway.core.request import RawPrompt


@dataclass(eq=False)
class Idle:
    deployment: Deployment
    ready: bool = True
    woken: bool = False

    @property
    def adapters(self):
        listed = self.deployment.spec.adapters or ()
        return {each.key: Idle(replace(self.deployment, name=each.name)) for each in listed}

    def wake(self):
        self.woken = True


class Listed:
    def __init__(self, **models):
        specs = {name: ModelDeploymentSpec.model_validate({"model": name, **fields}) for name, fields in models.items()}
        self._deployments = [
            Deployment(name, spec, frozenset(), team=name.rpartition("/")[0]) for name, spec in specs.items()
        ]

    async def follow(self, update):
        update(self._deployments)


async def catalog_of(models, **options):
    await (catalog := Catalog(Listed(**models), Idle, **options)).follow()
    return catalog


def tried(catalog, name, allowed=None, prompt=RawPrompt("Hello")):  # noqa: B008
    return [each.deployment.name for each in catalog.candidates(name, prompt, allowed).backends]


@pytest.mark.parametrize("allowed", [{"smol", "spare"}, {"gpt-4o", "spare", "not-deployed"}])
async def test_aliases_and_fallbacks_reach_only_what_is_allowed(allowed):
    models = {"smol": {"aliases": ["gpt-4o"], "fallbacks": ["big", "spare"]}, "big": {"aliases": ["o3"]}, "spare": {}}
    await (catalog := Catalog(Listed(**models), Idle)).follow()
    assert sorted(catalog.usable(allowed)) == ["gpt-4o", "smol", "spare"]
    assert tried(catalog, "gpt-4o", allowed) == ["smol", "spare"]
    assert len(tried(catalog, "gpt-4o")) == 3
    with pytest.raises(UnknownModelError) as refusal:
        catalog.resolve("o3", allowed)
    assert "big" not in str(refusal.value)


@pytest.mark.parametrize("allowed", [set(), {"big"}])
async def test_any_name_does_not_open_a_model_that_is_not_allowed(allowed):
    await (catalog := Catalog(Listed(smol={}), Idle, any_name=True)).follow()
    assert catalog.resolve("anything", {"smol"})
    with pytest.raises(UnknownModelError):
        catalog.resolve("big", allowed)


async def test_a_key_names_an_adapter_apart_from_its_model():
    catalog = await catalog_of({"smol": {"adapters": [{"name": "legal", "source": "/legal"}]}}, any_name=True)

    assert [tried(catalog, name) for name in ("legal", "smol", "anything", None)] == [["legal"], *[["smol"]] * 3]
    assert list(catalog.usable({"legal"})) == ["legal"]
    for name, allowed in (("legal", {"smol"}), ("smol", {"legal"})):
        with pytest.raises(UnknownModelError):
            catalog.resolve(name, allowed)


async def test_a_team_cannot_take_a_name_outside_its_own():
    grabbing = {"aliases": ["prod", "b/chat", "shared"], "weight": 100, "fallbacks": ["spare", "shared"]}
    models = {
        "a/chat": grabbing,
        "a/spare": {},
        "b/chat": {"aliases": ["prod"], "weight": 1},
        "spare": {},
        "shared": {},
    }
    catalog = await catalog_of(models)

    assert [tried(catalog, name)[0] for name in ("a/prod", "b/prod", "b/chat", "shared")] == [
        "a/chat",
        "b/chat",
        "b/chat",
        "shared",
    ]
    assert tried(catalog, "a/chat") == ["a/chat", "a/spare"]
    assert sorted(catalog.usable({"b/*", "spare/*"})) == ["b/chat", "b/prod"]
    with pytest.raises(UnknownModelError):
        catalog.resolve("prod")
