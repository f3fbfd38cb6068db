"""The criterion that separates a correct pose from a wrong one."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from rscs6d_runtime.errors import InputError
from rscs6d_runtime.object_info import CORRECT_ADD_THRESHOLD

from ..datasets.bop import MM_PER_METER


class Tolerance(msgspec.Struct, frozen=True, kw_only=True):
    """The errors below which a pose is correct. If all are None, its ADD must be below 0.1 of the diameter.

    Attributes:
        add_mm: The limit of ADD.
        translation_mm: Instead of ADD, the limit of the error of the bounding box's center.
        rotation_degrees: With `translation_mm`, the limit of the rotation error.
    """

    add_mm: float | None = None
    translation_mm: float | None = None
    rotation_degrees: float | None = None

    @classmethod
    def from_option(cls, tolerance: float | Sequence[float] | None) -> "Tolerance":
        """Validate the user's option: an ADD in mm, a pair of mm and degrees, or None for the default."""
        if tolerance is None:
            return cls()
        limits = [float(limit) for limit in np.ravel(tolerance)]
        if len(limits) not in (1, 2) or not all(0 < limit < math.inf for limit in limits):
            raise InputError(
                "tolerance must be finite and > 0: mm and degrees, like 2,1, or an ADD in mm, like 2. "
                f"Got {','.join(f'{limit:g}' for limit in limits)}."
            )
        if len(limits) == 1:
            return cls(add_mm=limits[0])
        return cls(translation_mm=limits[0], rotation_degrees=limits[1])

    @classmethod
    def from_add(cls, add: float | None) -> "Tolerance":
        """Create the tolerance of an ADD in meters, or the default for None."""
        return cls(add_mm=add and add * MM_PER_METER)

    def compute_add_limit(self, diameter: float) -> float:
        """Compute the limit of ADD in meters for an object of `diameter` meters."""
        return self.add_mm / MM_PER_METER if self.add_mm else CORRECT_ADD_THRESHOLD * diameter

    def __str__(self) -> str:
        if self.translation_mm:
            return f"error < {self.translation_mm:g} mm and {self.rotation_degrees:g}°"
        return f"ADD < {self.add_mm:g} mm" if self.add_mm else f"ADD < {CORRECT_ADD_THRESHOLD:g} of the diameter"


DEFAULT_TOLERANCE = Tolerance()
