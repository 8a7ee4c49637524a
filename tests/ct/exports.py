"""A small chest with one lesion, and the files that scanners and viewers would make of it."""

import copy
from dataclasses import dataclass, replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from shared_models.ct.case import Case
from shared_models.ct.lesion import read_lesion
from shared_models.errors import InputError

SERIES_UID, FRAME_UID = "1.2.3.4.5", "1.2.3.9"


@dataclass(frozen=True)
class Grid:
    """Voxels as some file stores them, and where each lies."""

    voxels: np.ndarray
    origin: np.ndarray
    steps: np.ndarray
    """(3, 3): the move in LPS millimetres along each of the array's axes."""

    def holding(self, voxels):
        return replace(self, voxels=voxels)

    def __getitem__(self, box):
        box = np.index_exp[box] + (slice(None),) * 2
        ranges = [range(n)[part] for n, part in zip(self.voxels.shape, box, strict=False)]
        origin = self.origin + np.array([r.start for r in ranges]) @ self.steps
        return Grid(self.voxels[box[:3]], origin, self.steps * [[r.step] for r in ranges])

    def stored(self, axes=(0, 1, 2), signs=(1, 1, 1)):
        """The same voxels in the same places, in another order."""
        turned = Grid(self.voxels.transpose(axes), self.origin, self.steps[list(axes)])
        return turned[tuple(slice(None, None, sign) for sign in signs)]

    def moved(self, by_mm):
        return replace(self, origin=self.origin + by_mm)

    def position(self, z, y=0, x=0):
        return self.origin + np.array([z, y, x]) @ self.steps

    @property
    def spacing(self):
        return np.linalg.norm(self.steps, axis=1)

    @property
    def cosines(self):
        return decimals((self.steps / self.spacing[:, None])[[2, 1]])


def chest(seed=0, shape=(12, 21, 27)):
    """No two voxels' neighbourhoods are alike, so any misplacement shows."""
    hu = np.random.default_rng(seed).integers(-1000, 200, shape).astype(np.int16)
    return Grid(hu, np.array([-9.0, -7.5, -120.0]), np.diag([0.7, 0.9, 2.5])[::-1])


CHEST = chest()
LESION = np.zeros(CHEST.voxels.shape, bool)
LESION[4:8, 5:11, 14:22] = True
LESION[4, 5:8, 14:17] = LESION[7, 9:, 20:] = False
OTHER = np.zeros_like(LESION)
OTHER[1:3, 14:18, 3:6] = True


def decimals(values):
    return [f"{value:.8f}" for value in np.ravel(values)]


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def instance(sop_class, **attributes):
    usual = {"PatientID": "P1", "FrameOfReferenceUID": FRAME_UID, "SeriesInstanceUID": "1.2.8"}
    dataset = item(SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(), **usual | attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def set_pixels(dataset, pixels):
    bits = 1 if pixels.dtype == bool else 8 * pixels.itemsize
    dataset.Rows, dataset.Columns = pixels.shape[-2:]
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = bits, bits, bits - 1
    dataset.PixelRepresentation = int(pixels.dtype.kind == "i")
    packed = np.packbits(pixels, bitorder="little") if bits == 1 else pixels
    dataset.PixelData = packed.tobytes()
    return dataset


def ct_slices(grid=CHEST, **attributes):
    usual = {
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "SeriesInstanceUID": SERIES_UID,
        "SeriesNumber": 2,
        "ImageOrientationPatient": grid.cosines,
        "PixelSpacing": decimals(grid.spacing[1:]),
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
    }
    slices = []
    for z, hu in enumerate(grid.voxels):
        own = {"InstanceNumber": z + 1, "ImagePositionPatient": decimals(grid.position(z))}
        dataset = instance(uid.CTImageStorage, **usual | own | attributes)
        slices.append(set_pixels(dataset, (hu + 1024).astype(np.int16)))
    return slices


def shared_groups(grid, **measures):
    return item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=grid.cosines)],
        PixelMeasuresSequence=[item(PixelSpacing=decimals(grid.spacing[1:]), **measures)],
    )


def frame_groups(grid, z, **macros):
    place = item(ImagePositionPatient=decimals(grid.position(z)))
    return item(PlanePositionSequence=[place], **{name: [m] for name, m in macros.items()})


def enhanced_ct(grid=CHEST):
    """Shuffled frames, each with an intercept of its own."""
    order = np.random.default_rng(1).permutation(len(grid.voxels))
    rescales = [item(RescaleSlope=1, RescaleIntercept=-1024 - int(z)) for z in order]
    dataset = instance(
        uid.EnhancedCTImageStorage,
        Modality="CT",
        NumberOfFrames=len(order),
        SharedFunctionalGroupsSequence=[shared_groups(grid)],
        PerFrameFunctionalGroupsSequence=[
            frame_groups(grid, z, PixelValueTransformationSequence=rescale)
            for z, rescale in zip(order, rescales, strict=True)
        ],
    )
    return set_pixels(dataset, (grid.voxels[order] + 1024 + order[:, None, None]).astype("u2"))


def seg(segments, grid=CHEST, measures=None, **attributes):
    """`segments` maps labels to arrays on `grid`. Empty frames are left out; the rest reversed."""
    frames = [
        (number, z, voxels[z])
        for number, voxels in enumerate(segments.values(), start=1)
        for z in np.flatnonzero(voxels.any(axis=(1, 2)))[::-1]
    ]
    usual = {
        "Modality": "SEG",
        "SegmentationType": "BINARY",
        "NumberOfFrames": len(frames),
        "SegmentSequence": [
            item(SegmentNumber=n, SegmentLabel=label) for n, label in enumerate(segments, start=1)
        ],
        "SharedFunctionalGroupsSequence": [shared_groups(grid, **measures or {})],
        "PerFrameFunctionalGroupsSequence": [
            frame_groups(grid, z, SegmentIdentificationSequence=item(ReferencedSegmentNumber=n))
            for n, z, _ in frames
        ],
    }
    dataset = instance(uid.SegmentationStorage, **usual | attributes)
    return set_pixels(dataset, np.array([pixels for *_, pixels in frames]))


def contour(points_mm, kind="CLOSED_PLANAR"):
    return item(ContourGeometricType=kind, ContourData=decimals(points_mm))


def box_contour(z, rows, columns, grid=CHEST):
    """Around the voxels [rows[0]:rows[1], columns[0]:columns[1]] of slice `z`."""
    corners = [(rows[i], columns[j]) for i, j in ((0, 0), (0, 1), (1, 1), (1, 0))]
    return contour([grid.position(z, y - 0.5, x - 0.5) for y, x in corners])


def lesion_contours(grid=CHEST):
    """`LESION`, as boxes with their corners cut out by further contours."""
    boxes = [(z, (5, 11), (14, 22)) for z in range(4, 8)]
    boxes += [(4, (5, 8), (14, 17)), (7, (9, 11), (20, 22))]
    return [box_contour(*box, grid) for box in boxes]


def rtstruct(structures, frame_uid=FRAME_UID, **attributes):
    numbered = list(enumerate(structures.items(), start=1))
    return instance(
        uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        StructureSetROISequence=[
            item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid)
            for n, (name, _) in numbered
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=n, ContourSequence=copy.deepcopy(contours))
            for n, (_, contours) in reversed(numbered)
        ],
        **attributes,
    )


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_series(slices, folder):
    for at, dataset in enumerate(slices):
        save(dataset, folder / f"{at:03}.dcm")
    return folder


def save_volume(grid, path, **fields):
    """NIfTI through nibabel, in RAS; NRRD through ITK, in LPS."""
    voxels = grid.voxels.astype(np.uint8) if grid.voxels.dtype == bool else grid.voxels
    if path.suffix == ".nrrd":
        image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
        image.SetOrigin(grid.origin.tolist())
        image.SetSpacing(grid.spacing[::-1].tolist())
        image.SetDirection((grid.steps / grid.spacing[:, None])[::-1].T.ravel().tolist())
        for key, value in fields.items():
            image.SetMetaData(key, value)
        sitk.WriteImage(image, path, useCompression=True)
    else:
        affine = np.eye(4)
        affine[:3] = np.column_stack([*grid.steps[::-1], grid.origin]) * [[-1], [-1], [1]]
        nibabel.save(nibabel.Nifti1Image(voxels.T, affine), path)
    return path


def read(image, mask=None, **columns):
    return read_lesion(Case(case_id="c", patient_id="p", image=image, mask=mask, **columns))


def all_hu(scan):
    return scan.read_hu(range(scan.shape[0]))


def whole_mask(lesion):
    voxels = np.zeros(lesion.image.shape, bool)
    voxels[list(lesion.mask.slices)] = lesion.mask.voxels
    return voxels


def assert_is(scan, grid=CHEST, within_mm=1e-4):
    """`scan` has the upright `grid`'s values, each in its place."""
    np.testing.assert_array_equal(all_hu(scan), grid.voxels)
    positions = [grid.position(z) for z in range(len(grid.voxels))]
    np.testing.assert_allclose(scan.positions_mm, positions, atol=within_mm, rtol=0)
    steps = np.array([scan.y_direction, scan.x_direction]) * np.array(scan.pixel_mm)[:, None]
    np.testing.assert_allclose(steps, grid.steps[1:], atol=1e-5)


def refusal(image, mask=None, **columns):
    with pytest.raises(InputError) as caught:
        read(image, mask, **columns)
    return caught.value


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])
    return path
