"""The `[privacy]` table."""

from pydantic import Field

from shared_models.study.section import Section


class Privacy(Section):
    """Differential privacy for each patient. Secure aggregation is always on."""

    epsilon: float = Field(0.0, ge=0, le=100)
    """What the whole study may spend of any one patient. 0: no differential privacy."""
    delta: float = Field(1e-5, ge=1e-12, le=0.01)
    """Keep it well under one over the number of patients."""
    clip: float = Field(1.0, ge=1e-3, le=1000)
    """The bound on the norm of one patient's gradient."""
    sample_rate: float = Field(1.0, ge=0.01, le=1)
    """Each patient's chance of being in a step. An epoch is 1 / sample_rate steps."""
