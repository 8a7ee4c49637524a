"""What is shown, and agreed to, before anything is downloaded."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from server.fetch.manifest import USAGE_POLICY, Manifest, Series
from server.fetch.transfer import lacking
from shared_models.errors import LungFedError

MB_IN_GB = 1000


def describe(chosen: Sequence[Manifest], public: Path) -> str:
    """Each collection's size, licences and citations, then the usage policy."""
    lines = []
    for manifest in chosen:
        scans, folder = manifest.scans, public / manifest.collection
        whole = _size(series for scan in scans for series in scan.series)
        left = _size(series for scan in scans for series in lacking(scan, folder))
        masks = sum(len(scan.masks) for scan in scans)
        lines.append(
            f"{manifest.collection}: {len(scans)} scans and {masks} masks, {whole}; "
            f"{left} to download into {folder}"
        )
        for source in manifest.sources.values():
            note = ", non-commercial use only" if source.is_non_commercial else ""
            lines += [f"  Licence: {source.licence}{note}", f"  Cite: {source.citation}"]
    return "\n".join([*lines, USAGE_POLICY])


def agree(
    chosen: Sequence[Manifest], *, yes: bool, non_commercial: bool, ask: Callable[[str], bool]
) -> None:
    """Return only if the user accepts. Non-commercial terms need a yes of their own."""
    sources = (source for manifest in chosen for source in manifest.sources.values())
    restricted = " and ".join(source.name for source in sources if source.is_non_commercial)
    question = f"Will you use {restricted} for non-commercial purposes only?"
    if restricted and not non_commercial and (yes or not ask(question)):
        raise LungFedError(
            f"Nothing was downloaded: {restricted} may be used for non-commercial purposes only. "
            "Give --non-commercial if your use is, or fetch other collections."
        )
    if not yes and not ask("Accept the usage policy, and download?"):
        raise LungFedError("Nothing was downloaded.")


def _size(series: Iterable[Series]) -> str:
    size_mb = sum(one.size_mb for one in series)
    return f"{size_mb:.0f} MB" if size_mb < MB_IN_GB else f"{size_mb / MB_IN_GB:.1f} GB"
