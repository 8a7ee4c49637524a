"""The cohort as a report shows it: without small counts."""

from collections.abc import Sequence

from shared_models.evaluation.census import Census
from shared_models.evaluation.results import Results
from shared_models.evaluation.tables import MODELS, Cell, Table
from shared_models.study.networks import Model
from shared_models.study.splits import Split

FEWEST_SHOWN = 5
WITHHELD = "withheld"
Shown = list[int | str]


def withhold(parts: Sequence[int]) -> Shown:
    """Parts of a total that may be known. Small ones take the next smallest with them, until
    those hidden are several and their sum is not small."""
    held = sorted((index for index, count in enumerate(parts) if count), key=parts.__getitem__)
    hidden = [index for index in held if parts[index] < FEWEST_SHOWN]
    if hidden and (len(hidden) == 1 or sum(parts[index] for index in hidden) < FEWEST_SHOWN):
        hidden = held[: len(hidden) + 1]
    return [WITHHELD if index in hidden else count for index, count in enumerate(parts)]


def class_counts(census: Census, splits: Sequence[Split]) -> dict[Model, Shown]:
    """Two models group the same lesions, so one's counts could give away the other's."""
    counts = {model: census.by_group(model, splits) for model in census.lesions}
    shown = {model: withhold(own) for model, own in counts.items()}
    if len(shown) > 1 and any(WITHHELD in own for own in shown.values()):
        return {model: [WITHHELD] * len(own) for model, own in shown.items()}
    return shown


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
        for model, counts in class_counts(census, [*Split]).items()
        for group, count in zip(results.models[model].groups, counts, strict=True)
    ]
    tables = [Table("classes", ["Model", "Group", "Lesions"], classes)]
    for name, title, counts in (
        ("slice_spacing", "Slice spacing", census.spacings),
        ("scanner_makers", "Scanner maker", census.makers),
    ):
        shown = zip(counts, withhold(list(counts.values())), strict=True)
        tables.append(Table(name, [title, "Lesions"], [row for row in shown if row[1]]))
    return tables
