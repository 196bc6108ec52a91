"""Findings: what training, evaluation and scoring have to tell a person. docs/findings.md has each code's remedy."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict

Severity = Literal["info", "warning", "blocking"]


class Finding(BaseModel):
    """A blocking finding keeps a result from being `normal`, and a version from going into production by itself."""

    model_config = ConfigDict(frozen=True)

    code: str  # programs may rely on it, and never on the message
    severity: Severity
    message: str


def info(code: str, message: str) -> Finding:
    return Finding(code=code, severity="info", message=message)


def warning(code: str, message: str) -> Finding:
    return Finding(code=code, severity="warning", message=message)


def blocking(code: str, message: str) -> Finding:
    return Finding(code=code, severity="blocking", message=message)


def warnings_of(findings: Iterable[Finding]) -> list[str]:
    """The messages of the warnings and of the blocking findings."""
    return [each.message for each in findings if each.severity != "info"]


def blockers(findings: Iterable[Finding]) -> list[Finding]:
    return [each for each in findings if each.severity == "blocking"]
