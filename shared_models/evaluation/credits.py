"""The credit that public scans are owed wherever a model that learned from them goes."""

from pydantic import BaseModel


class Credit(BaseModel):
    """One public collection."""

    collection: str
    doi: str
    licence: str
    scans: int
