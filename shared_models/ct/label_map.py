"""A structure from a NIfTI or NRRD mask: binary, a label map, or a 3D Slicer segmentation."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from shared_models.ct.choice import Option, choose
from shared_models.ct.geometry import Plane
from shared_models.ct.placing import Structure, empty_mask
from shared_models.ct.volume import read_volume
from shared_models.errors import InputError

MAX_LABELS = 255


def read_label_map(path: Path, roi: str | None) -> Structure:
    """The structure that `roi` names by its value or its segment's name, or the only one."""
    volume = read_volume(path)
    marked = np.flatnonzero(volume.layers.any(axis=(0, 2, 3)))
    if not marked.size:
        raise empty_mask(path)
    planes = slice(marked[0], marked[-1] + 1)
    outline = np.asarray(volume.layers[:, planes].any(axis=(0, 1)))
    rows, columns = (np.flatnonzero(outline.any(axis=axis)) for axis in (1, 0))
    layers = volume.layers[:, planes, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    labels = [
        (at, value) for at, layer in enumerate(layers) for value in np.unique(layer[layer != 0])
    ]
    if len(labels) > MAX_LABELS or not all(v > 0 and float(v).is_integer() for _, v in labels):
        raise InputError(
            path,
            "its values are not those of a mask: 0 outside, and a whole number for each structure",
            "Check that it isn't the scan, and threshold it if it holds probabilities",
        )
    names = _segment_names(volume.fields)
    options = [Option.numbered(int(v), names.get((str(at), str(int(v))))) for at, v in labels]
    at, value = labels[choose(path, options, roi, plural="structures", column="roi")]
    steps_mm = volume.plane.steps_mm
    return Structure(
        source=path,
        plane=Plane(layers.shape[2:], steps_mm),
        positions_mm=volume.positions_mm[planes] + np.array([rows[0], columns[0]]) @ steps_mm,
        voxels=layers[at] == value,
        slice_mm=volume.slice_mm,
    )


def _segment_names(fields: Mapping[str, str]) -> dict[tuple[str, str], str]:
    """3D Slicer's name for each layer and value. Its older files have a layer for each segment."""
    names = {}
    for key, name in fields.items():
        segment, _, attribute = key.partition("_")
        if segment.startswith("Segment") and attribute == "Name":
            layer = fields.get(f"{segment}_Layer", segment.removeprefix("Segment"))
            names[layer, fields.get(f"{segment}_LabelValue", "1")] = name
    return names
