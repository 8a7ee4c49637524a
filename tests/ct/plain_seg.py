"""Reading a binary DICOM SEG with pydicom alone."""

import numpy as np
import pydicom


def _frames(seg):
    pixels = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns).astype(bool)
    return zip(seg.PerFrameFunctionalGroupsSequence, pixels, strict=True)


def marked_points(seg):
    """(n, 3): each marked voxel's centre in LPS millimetres."""
    shared = seg.SharedFunctionalGroupsSequence[0]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    row_mm, column_mm = shared.PixelMeasuresSequence[0].PixelSpacing
    steps = np.array([down * row_mm, across * column_mm])
    return np.concatenate(
        [
            np.array(group.PlanePositionSequence[0].ImagePositionPatient)
            + np.argwhere(marked) @ steps
            for group, marked in _frames(seg)
        ]
    )


def source_values(seg, folder):
    """The HU under the marks, found by references alone, as a viewer without geometry does."""
    files = {pydicom.dcmread(p).SOPInstanceUID: p for p in folder.rglob("*.dcm")}
    values = []
    for group, marked in _frames(seg):
        (reference,) = group.DerivationImageSequence[0].SourceImageSequence
        scale = source = pydicom.dcmread(files[reference.ReferencedSOPInstanceUID])
        stored = source.pixel_array
        if number := reference.get("ReferencedFrameNumber"):
            stored, own = stored[number - 1], source.PerFrameFunctionalGroupsSequence[number - 1]
            scale = own.PixelValueTransformationSequence[0]
        values += (stored[marked] * float(scale.RescaleSlope) + scale.RescaleIntercept).tolist()
    return values
