"""The `[preprocess]` table: everything that decides a case's cached inputs."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from shared_models.study.section import Section

ImageSize = Annotated[int, Field(ge=32, le=512, multiple_of=32)]


class Preprocess(Section):
    """How a scan becomes the models' inputs."""

    field: Literal["chest", "crop"] = "chest"
    """`crop` is for volumes already cut around the nodule: no lungs are looked for."""
    lungs: Literal["rules", "unet"] = "rules"
    """`unet` is the paper's R231, which needs the `lungmask` extra and a weights file."""
    unet_sha256: str = Field("", pattern="^([0-9a-f]{64})?$")
    """The digest of that weights file."""
    shape: bool = True
    """Add 16 features of the nodule's size, outline, density and surroundings to the paper's 36."""
    pyradiomics: bool = False
    """Add pyradiomics' shape, first-order and texture features (the `radiomics` extra)."""
    max_slices: int = Field(25, ge=1, le=100)
    """I-VISTA samples a nodule with more slices evenly."""
    patch_size: ImageSize = 64
    """Side of the Swin canvas, in pixels."""
    patch_pixel_mm: float = Field(0.75, ge=0.1, le=5)
    """Pixel size on that canvas, the same at every hospital."""
    patch_context_mm: float = Field(6.0, ge=0, le=100)
    """Tissue kept around the nodule's bounding box; the rest of the canvas is zero."""
    cae_size: ImageSize = 128
    """Side of the CAE's lung image, in pixels."""
    extract_size: ImageSize = 224
    """Side of KDBBN's images, in pixels."""
    extract_slices: int = Field(3, ge=1, le=100)
    """KDBBN reads at most this many of a lesion's slices."""
    extract_zoom: bool = True
    """Cut the CRF and SROI images to a square around what they keep, before resizing."""
    crf_region: Literal["cavity", "lungs"] = "cavity"
    """`cavity` keeps what lies between the lungs in the CRF image, and so any central tumour."""
    crop_rule: Literal["quantile", "fixed"] = "quantile"
    """`fixed` takes the crop extractors' mu and rho as the paper prints them."""

    @model_validator(mode="after")
    def _unet_has_a_digest(self) -> Self:
        if (self.lungs == "unet") != bool(self.unet_sha256):
            raise ValueError('lungs = "unet" and unet_sha256 go together: set both or neither')
        return self
