"""What the reader repaired or doubts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One observation: a stable `code` for programs, the `place` that it concerns and a `message`."""

    code: str
    place: str
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message
