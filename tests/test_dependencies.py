"""What `make test-oldest` installs."""

from lower_bounds import oldest, requirements


def test_every_dependency_has_a_lower_bound():
    names = {oldest(requirement).partition("==")[0] for requirement in requirements()}
    assert {"pandas", "ray", "boto3"} <= names
    assert "pytest" not in names


def test_the_oldest_version_of_each_kind_of_requirement():
    given = ["pandas>=2.2,<4", "ray[tune]==2.61.0", "torch==2.13.*"]
    assert list(map(oldest, given)) == ["pandas==2.2", "ray==2.61.0", "torch==2.13"]
