"""Python has its own `StrEnum` only from 3.11 on, and clusters still run 3.10."""

from enum import Enum


class StrEnum(str, Enum):
    def __str__(self) -> str:
        return str(self.value)
