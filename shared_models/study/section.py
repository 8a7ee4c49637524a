"""What every table of the study file has in common."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A table of the study file. Unknown keys are errors; docstrings describe the keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
