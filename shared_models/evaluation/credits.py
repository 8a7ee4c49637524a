"""What a model's card says of the data that it learned from, wherever the model goes."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

TCIA_POLICY = "https://www.cancerimagingarchive.net/data-usage-policies-and-restrictions/"
Words = Annotated[str, Field(max_length=200)]


class Credit(BaseModel):
    """One public collection."""

    model_config = ConfigDict(frozen=True)

    collection: Words
    doi: Words
    licence: Words
    scans: int


class Provenance(BaseModel):
    """The coordinator sends it with the test, so that each site's copy of the model has it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    sites: tuple[Words, ...] = Field((), max_length=1000)
    """All that have taken part in training it."""
    credits: tuple[Credit, ...] = Field((), max_length=1000)
    spacings: tuple[Words, ...] = Field((), max_length=20)
    """The slice spacings of the federation's lesions; empty where they were not counted."""
    fine_tuned: bool = False
