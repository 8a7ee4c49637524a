"""The model card, in Markdown."""

import re
from collections.abc import Iterator

from shared_models.evaluation import tables
from shared_models.evaluation.cohort import class_counts
from shared_models.evaluation.credits import TCIA_POLICY, Provenance
from shared_models.evaluation.methods import describe_models
from shared_models.evaluation.results import Results, notices
from shared_models.study.schema import Study
from shared_models.study.splits import Split

CARD_FILE = "README.md"
USE = """\
For research on lung lesions in axial chest CT of adults, by people who can check its answers. It
classifies a lesion that someone has already found: it does not search a scan for one. It is not for
diagnosis or for any decision about a patient.

```python
import lungfed
model = lungfed.load("path/to/this/folder")
probabilities = model.predict("cases.csv").probabilities
```"""
LIMITS = """\
- Scores may be lower on other scanners, protocols and populations. `lungfed predict` on a labelled
  sheet of your own patients measures that.
- Probabilities assume that the classes are as common as they were in training.
- A heat map shows what moved the score, and is no outline of the lesion."""


def model_card(study: Study, provenance: Provenance, results: Results | None) -> str:
    """Intended use, data, metrics, limits and credits."""
    leak = "\n- There was no differential privacy: the weights may tell of single patients."
    sections = {
        "Intended use": USE,
        "Models": _text(" ".join(describe_models(study))),
        "Data": _listed(_data(study, provenance, results)),
        "Metrics": "\n".join(_metrics(study, results)),
        "Limits": LIMITS + leak * (not study.is_private),
        "Credits": _listed(_credits(study, provenance)),
    }
    said = " ".join(notices(synthetic=study.synthetic))
    parts = (f"## {title}\n\n{text}" for title, text in sections.items())
    return "\n\n".join([f"# {_text(study.name)}", f"**{said}**", *parts]) + "\n"


def _data(study: Study, provenance: Provenance, results: Results | None) -> Iterator[str]:
    yield f"Sites: {', '.join(provenance.sites)}."
    if provenance.spacings:
        yield f"Slice spacings: {', '.join(provenance.spacings)}."
    if results and results.census:
        for model, counts in class_counts(results.census, (Split.TRAIN, Split.FUSION)).items():
            listed = (f"{g} {n}" for g, n in zip(study.groups(model), counts, strict=True))
            yield f"Lesions that {tables.MODELS[model]} trained on: {', '.join(listed)}."
    if privacy := (results and results.privacy) or (study.is_private and study.privacy):
        yield f"Differential privacy: epsilon {privacy.epsilon:g}, delta {privacy.delta:g}."
    if provenance.fine_tuned:
        yield "Then fine-tuned at one site, on its own patients and without differential privacy."
    yield f"Seed {study.seed}. Study digest {study.digest}."


def _metrics(study: Study, results: Results | None) -> Iterator[str]:
    if results is None:
        yield "The coordinator's report has the federation's, and a site's report its own."
        return
    yield f"On {_text(results.scored_on)}, with 95% intervals."
    if len(results.folds) > 1:
        yield "They pool every fold's model. These weights are the first fold's."
    yield ""
    table = tables.headline(results)
    for row in (table.header, ["---"] * len(table.header), *table.texts):
        yield f"| {' | '.join(row)} |"


def _credits(study: Study, provenance: Provenance) -> Iterator[str]:
    yield "Made with LungFed, after the I-VISTA and KDBBN papers."
    swin, kdbbn = study.ivista.swin, study.kdbbn
    backbones = [swin.backbone] * ("ivista" in study.models and swin.pretrained)
    backbones += [kdbbn.representation, kdbbn.rebalance] * (
        "kdbbn" in study.models and kdbbn.pretrained
    )
    if backbones:
        yield f"Pretrained weights from timm, under their own licences: {', '.join(backbones)}."
    for credit in provenance.credits:
        yield (
            f"{credit.scans} scans of {credit.collection}, The Cancer Imaging Archive, "
            f"doi:{credit.doi}, {credit.licence}."
        )
    if provenance.credits:
        yield f"Those licences, and the archive's policy, apply: {TCIA_POLICY}"


def _listed(lines: Iterator[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _text(words: str) -> str:
    """Names stay text, where Markdown would make markup of them."""
    return re.sub(r"([\\`*_\[\]<>|#~&$!])", r"\\\1", " ".join(words.split()))
