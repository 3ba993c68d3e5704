"""Divides a test's cases between CI and `just exhaustive`."""

from collections.abc import Container, Iterable

import pytest


def mainly(values: Iterable[object], main: Container[object]) -> list[object]:
    """Parameters of which only the `main` ones run in CI."""
    return [each if each in main else exhaustive(each) for each in values]


def exhaustive(*values: object) -> object:
    """One case that does not run in CI."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)
