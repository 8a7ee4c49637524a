"""The cohort as a report shows it: without small counts."""

from collections.abc import Sequence

from shared_models.evaluation.census import Census
from shared_models.evaluation.results import Results
from shared_models.evaluation.tables import MODELS, Cell, Table
from shared_models.study.splits import Split

FEWEST_SHOWN = 5
WITHHELD = "withheld"
Shown = list[int | str]


def withhold(parts: Sequence[int]) -> Shown:
    """Parts of a total that may be known. A lone small one takes the next smallest with it."""
    held = sorted((index for index, count in enumerate(parts) if count), key=parts.__getitem__)
    small = sum(parts[index] < FEWEST_SHOWN for index in held)
    hidden = held[: max(small, 2)] if small else []
    return [WITHHELD if index in hidden else count for index, count in enumerate(parts)]


def flow(census: Census) -> tuple[list[tuple[str, str]], list[str]]:
    """From the sheets to the splits: each step with what leaves it, and then the splits."""
    splits = [split for split in Split if census.patients[split]]
    sizes = withhold([census.patients[split] for split in splits])
    leaves = [
        f"{split.capitalize()}\nPatients: {n}" for split, n in zip(splits, sizes, strict=True)
    ]
    (patients,) = withhold([sum(census.patients.values())])
    if census.excluded is None:
        return [(f"Patients, with noise: {patients}", "")], leaves
    lesions = sum(census.makers.values())
    (included,), (excluded,) = withhold([lesions]), withhold([census.excluded])
    listed = WITHHELD if WITHHELD in (included, excluded) else lesions + census.excluded
    maskless = ""
    if "ivista" in census.lesions and (rest := lesions - sum(census.by_group("ivista", splits))):
        maskless = f"No mask, so KDBBN only: {withhold([rest])[0]}"
    steps = [
        (f"Lesions in the sheets: {listed}", f"Excluded by the sites: {excluded}"),
        (f"Lesions included: {included}\nPatients: {patients}", maskless),
    ]
    return steps, leaves


def cohort_tables(results: Results) -> list[Table]:
    """Class counts, slice spacing and scanner makers."""
    if not (census := results.census):
        return []
    classes: list[list[Cell]] = [
        [MODELS[model], group, count]
        for model in census.lesions
        for group, count in zip(
            results.models[model].groups, withhold(census.by_group(model, [*Split])), strict=True
        )
    ]
    tables = [Table("classes", ["Model", "Group", "Lesions"], classes)]
    for name, title, counts in (
        ("slice_spacing", "Slice spacing", census.spacings),
        ("scanner_makers", "Scanner maker", census.makers),
    ):
        shown = zip(counts, withhold(list(counts.values())), strict=True)
        tables.append(Table(name, [title, "Lesions"], [row for row in shown if row[1]]))
    return tables
