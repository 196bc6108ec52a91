import pytest

from dlmsvdd.store.errors import NotFoundError
from tests.store.conftest import LONG, SAVED


@pytest.fixture
def registry(store, submit):
    for model in ("m", "other", "m"):
        submit(model)
        store.leases.succeed(store.leases.claim(LONG), SAVED)
    return store.registry


def test_only_the_first_version_takes_production_by_itself(registry):
    assert [registry.resolve(ref).version for ref in ("m", "m@production", "m@2")] == [1, 1, 2]
    registry.set_alias("m", "production", 2)
    registry.set_alias("m", "previous", 1)
    assert [registry.resolve(ref).version for ref in ("m", "m@previous", "other")] == [2, 1, 1]
    assert registry.get("m").aliases == {"previous": 1, "production": 2}


@pytest.mark.parametrize(
    ("ref", "cause"),
    [
        ("M", "no model 'M'"),
        ("m@3", "no version 3"),
        ("m@0", "no version 0"),
        ("m@" + "9" * 20, "no version 9"),
        ("m@", "no alias ''"),
        ("m@²", "no alias '²'"),
        ("m@staging", "no alias 'staging'"),
    ],
)
def test_a_ref_that_means_nothing_says_why(registry, ref, cause):
    with pytest.raises(NotFoundError, match=cause):
        registry.resolve(ref)


def test_an_alias_cannot_point_at_a_missing_version(registry):
    with pytest.raises(NotFoundError, match="no version 2"):
        registry.set_alias("other", "production", 2)
    assert registry.resolve("other").version == 1


def test_pages(registry):
    page = registry.page(limit=1, offset=1)
    assert ([model.name for model in page.items], page.total) == (["other"], 2)
    assert [version.version for version in registry.versions("m", 10, 0).items] == [2, 1]
