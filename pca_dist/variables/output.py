"""The declaration of one output variable."""

from dataclasses import dataclass

MODE = "mode"
CALENDAR_STEP = "calendar_step"
# These two stand for the user's own dimensions.
FEATURES = "*features"
SAMPLES = "*samples"


@dataclass(frozen=True)
class Output:
    dims: tuple[str, ...]
    long_name: str
    description: str
    in_data_units: bool = False
    stored_as: str = ""  # its name in a result, if that is another
    whole: bool = False  # whether it holds whole numbers, with -1 for NaN
    signed: bool = False  # whether a model's values for a mode change sign with that mode

    @property
    def attrs(self) -> dict[str, str]:
        return {"long_name": self.long_name, "description": self.description}
