"""A study in plain words, for whoever approves it."""

from collections.abc import Iterator, Mapping
from typing import Any

from client.policy import Policy
from shared_models.study.plan import plan
from shared_models.study.schema import Member, Study
from shared_models.trust.enrolment import Invitation
from shared_models.trust.keys import site_fingerprint


def parties(study: Study, invitation: Invitation, site: Member) -> Iterator[str]:
    """The study, and who is in it."""
    yield f"Study: {study.name} (amendment {study.amendment}, digest {study.digest[:16]})"
    yield f"Classes: {', '.join(study.classes)}"
    yield "Confirm these fingerprints with their owners, by telephone or in person:"
    yield f"  {invitation.fingerprint}  the coordinator, {invitation.address}"
    for member in study.roster:
        yield f"  {site_fingerprint(member)}  {member.name}" + " (this site)" * (member == site)


def what_leaves(study: Study, policy: Policy) -> Iterator[str]:
    """What, how often, and under what protection."""
    exact, privacy, sites = not study.is_private, study.privacy, len(study.roster)
    rounds = ", ".join(
        f"{job.name} {job.training.rounds}"
        for job in plan(study).values()
        if job.training.rounds and not job.at_server
    )
    yield "What would leave this site:"
    yield "  - whether it is ready, and a fixed code for any failure;"
    if (runs := study.split.runs) > 1:
        yield f"  and in each of {runs} folds of cross-validation:"
    yield "  - once, counts of patients, and of lesions by class;"
    if exact:
        yield "  - once, counts of excluded rows, and of lesions by slice spacing and maker;"
        if any(job.scaled for job in plan(study).values()):
            yield "  - once, sums of the training lesions' features and of their squares;"
    yield f"  - changes to the weights, for at most these rounds: {rounds};"
    if exact:
        yield "  - before the first and after each of those rounds, validation losses and counts;"
        yield "  - once, histograms of the validation lesions' scores;"
    if exact and policy.share_metrics:
        yield "  - by this site's own policy, its test AUC and number of test lesions, by name;"
    also = ", confusion counts and errors, also for 200 resamplings of the patients" * exact
    yield f"  - once, histograms of the test lesions' scores{also}."
    if study.baselines.alone:
        yield "    The same for models that this site trains on its own, which stay here."
    yield "No scan, mask, id or path leaves."
    if sites > 1:
        yield f"All numbers are masked: the coordinator reads only totals over {sites} sites."
    else:
        yield "This is the only site, so the coordinator reads its counts and changes."
    if sites == 2:
        yield "With two sites, the other can work out this one's changes from the total."
    if exact:
        yield "There is no differential privacy: totals and the model may tell of single patients."
    else:
        yield (
            "This site first adds noise that gives each patient differential privacy, with epsilon "
            f"{privacy.epsilon:g} at delta {privacy.delta:g} for the whole study."
        )


def changes(before: Study, after: Study) -> Iterator[str]:
    """How a study differs from the one that was approved."""
    yield "Changed since the last approval:"
    old, new = ({member.name: member for member in study.roster} for study in (before, after))
    yield from (f"  {name} has left" for name in old if name not in new)
    yield from (f"  {name} has joined" for name in new if name not in old)
    yield from (f"  {name} has NEW KEYS" for name in new if old.get(name, new[name]) != new[name])
    was, now = (
        dict(_keys(study.model_dump(mode="json", exclude={"roster"}))) for study in (before, after)
    )
    for key in was | now:
        if was.get(key) != now.get(key):
            yield f"  {key}: {was.get(key)!r} -> {now.get(key)!r}"
    if before.protocol_digest != after.protocol_digest:
        yield "This is a new run: all of the above leaves again."
        return
    yield (
        "The run goes on. The counts, validation losses and the round in flight are sent again, so "
        "totals from before and after reveal the part of any site that joins, leaves or changes "
        "its cohort."
    )
    yield "If this site's cohort is to change, run `flwr client prepare` before you approve."
    if after.is_private:
        yield "Sending them again spends beyond the study's epsilon, within the site's limit."


def _keys(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping) and name not in ("aliases", "groups"):
            yield from _keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
