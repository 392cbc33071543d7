"""What each column of a state vector is, as a value and as the setting `pose_columns`."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from gwm_jax.errors import InputError

DEGREE = math.radians(1)
# Each role, and how many columns it may have.
_ROLES = {
    "position": (2, 3),
    "heading": (1, 2),
    "quaternion": (4,),
    "euler": (3,),
    "matrix": (9,),
    "vector": (2, 3),
    "angle": (1, 2),
    "line": (1,),
    "copy": (2,),
}
ORIENTATIONS = ("heading", "quaternion", "euler", "matrix")
_UNITS = {"deg": DEGREE, "-deg": -DEGREE}
_ENTRY = re.compile(r"([a-z]+)=([0-9]+(?:,[0-9]+)*)(?:\*(-?deg|-?[0-9]+(?:\.[0-9]+)?))?")
_EXAMPLE = "'position=0,1 heading=4,5 vector=2,3'"


class Part(NamedTuple):
    """Some columns with one role. Their order says how they are spelt.

    position, vector: along the world's axes. A vector turns with the world, as a velocity does.
    heading, angle: one number, or a cosine and a sine. A heading is the body's, in the plane.
    quaternion: w, x, y, z.  euler: roll, pitch, yaw.  matrix: row by row, from body to world.
    line: a coordinate that slides, such as a joint's.  copy: a column, and the one that it repeats.
    """

    role: str
    columns: tuple[int, ...]
    unit: float = 1.0  # radians in one unit of an angle; −1 inverts a quaternion

    def __str__(self) -> str:
        unit = next((name for name, x in _UNITS.items() if x == self.unit), f"{self.unit:.9g}")
        return f"{self.role}={','.join(map(str, self.columns))}" + f"*{unit}" * (self.unit != 1)

    @property
    def own_columns(self) -> tuple[int, ...]:
        return self.columns[:1] if self.role == "copy" else self.columns

    def of(self, x: Any) -> Any:
        """Its columns (..., K) of vectors (..., D), in NumPy or JAX."""
        return x.__array_namespace__().stack([x[..., column] for column in self.columns], axis=-1)

    def named(self, names: Sequence[str]) -> str:
        """Its columns by their names, or else by their numbers."""
        if names:
            return ", ".join(names[column] for column in self.own_columns)
        return f"column{'s' * (len(self.own_columns) > 1)} {', '.join(map(str, self.own_columns))}"


@dataclasses.dataclass(frozen=True)
class Columns:
    """The `parts` of a vector of so many columns. Any other column is free."""

    parts: tuple[Part, ...]
    width: int

    @classmethod
    def parse(cls, text: str, width: int) -> Self:
        entries = [_ENTRY.fullmatch(entry) for entry in text.split()]
        if not all(entry and entry[1] in _ROLES for entry in entries):
            raise InputError(
                f"pose_columns is {text!r}. Write ROLE=COLUMN,... as in {_EXAMPLE}, with the roles "
                f"{', '.join(_ROLES)}."
            )
        parts = tuple(
            Part(role, tuple(map(int, listed.split(","))), _UNITS.get(unit) or float(unit or 1))
            for role, listed, unit in (entry.groups() for entry in entries if entry)
        )
        if fault := (columns := cls(parts, width))._fault():
            raise InputError(f"pose_columns is {text!r}, but {fault}.")
        return columns

    def __str__(self) -> str:
        return " ".join(map(str, self.parts))

    def each(self, *roles: str) -> list[Part]:
        return [part for part in self.parts if part.role in roles]

    @property
    def position(self) -> Part | None:
        return next(iter(self.each("position")), None)

    @property
    def orientation(self) -> Part | None:
        return next(iter(self.each(*ORIENTATIONS)), None)

    @property
    def dimensions(self) -> int:
        """Of the space in which the body turns, or 0 with no body."""
        return 0 if self.orientation is None else 2 if self.orientation.role == "heading" else 3

    @property
    def free(self) -> list[int]:
        taken = {column for part in self.parts for column in part.own_columns}
        return [column for column in range(self.width) if column not in taken]

    def adding(self, *parts: Part) -> Self:
        return dataclasses.replace(self, parts=(*self.parts, *parts))

    def _fault(self) -> str | None:
        own = [column for part in self.parts for column in part.own_columns]
        every = [column for part in self.parts for column in part.columns]
        if len(set(own)) < len(own) or max(every, default=0) >= self.width:
            return f"each of the columns 0 to {self.width - 1} can have one role"
        for part in self.parts:
            if len(part.columns) not in _ROLES[part.role] or not part.unit:
                sizes = " or ".join(map(str, _ROLES[part.role]))
                return f"{part.role} takes {sizes} columns, and a unit other than 0"
        if len(self.each("position")) > 1 or len(self.each(*ORIENTATIONS)) > 1:
            return "there is one body. Leave another's columns free, or try --model=rigid"
        if any(len(part.columns) > self.dimensions for part in self.each("position", "vector")):
            return "a position or a vector needs an orientation with as many dimensions"
        return None
