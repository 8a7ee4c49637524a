from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

import client.journal
import client.tasks
from shared_models.errors import LungFedError
from shared_models.exchange.masking import Masks
from shared_models.exchange.request import DeclinedError, Failure
from shared_models.exchange.vector import Encoding, Field, Total, VectorFormat
from shared_models.exchange.wire import buffer_content, buffer_of, parcel_of
from shared_models.study.file import amend
from shared_models.study.schema import Member
from shared_models.trust.keys import public_text
from simulations.local_engine import client_app_of
from tests.made_up import federation, make_cohorts, masked_roster, scored_as, tiny_study

FIELDS = {"counts": Field(Encoding.COUNT, (2000,)), "codes": Field(Encoding.CODE, (20_000,))}
ZEROS = {name: np.zeros(field.shape, int) for name, field in FIELDS.items()}
STUDY = tiny_study("abc", models=["kdbbn"], distillation={"models": []})


def looks_uniform(content):
    """Keys are new in each run, so the bar is one that chance passes but a pattern can't."""
    return chisquare(np.bincount(np.frombuffer(content, np.uint8), minlength=256)).pvalue > 1e-9


def total_of(vector_format, vectors):
    total = Total(vector_format)
    for vector in vectors:
        total.add(vector)
    return total.read()


def is_noise(totals):
    codes = totals["codes"]
    return all(map(looks_uniform, (totals["counts"].tobytes(), codes.astype(np.uint8).tobytes())))


@settings(max_examples=25)
@given(sites=st.integers(2, 12), data=st.data())
def test_uploads_look_uniform_and_only_the_whole_sum_of_one_request_is_not_noise(sites, data):
    vector_format, roster = VectorFormat(FIELDS, sites), masked_roster(sites)
    vectors = [vector_format.encode(ZEROS, masks, b"one") for masks in roster]
    assert all(map(looks_uniform, vectors))
    assert not any(total.any() for total in total_of(vector_format, vectors).values())

    some = data.draw(st.sets(st.integers(0, sites - 1), min_size=1, max_size=sites - 1))
    assert is_noise(total_of(vector_format, [vectors[site] for site in some]))
    for site in some:
        vectors[site] = vector_format.encode(ZEROS, roster[site], b"another")
    assert is_noise(total_of(vector_format, vectors))


def test_no_part_of_a_stream_repeats():
    segments = [np.zeros(100_000, np.uint64), np.zeros(400_000, np.uint16)]
    masked = masked_roster(2)[0].masked(b"seal", segments)
    words = np.concatenate([segment.view(np.uint64) for segment in masked])
    assert len(np.unique(words)) == len(words)


def test_a_key_that_agrees_the_same_secret_as_anothers_cancels_no_mask():
    """X25519 gives u and 1/u the same shared secret."""
    prime = 2**255 - 19
    for _ in range(200):
        own, honest = X25519PrivateKey.generate(), X25519PrivateKey.generate()
        u = int.from_bytes(honest.public_key().public_bytes_raw(), "little")
        twin = X25519PublicKey.from_public_bytes(pow(u, -1, prime).to_bytes(32, "little"))
        texts = [
            public_text(key) for key in (honest, own, SimpleNamespace(public_key=lambda t=twin: t))
        ]
        if texts == sorted(texts):
            break
    assert texts == sorted(texts)
    assert own.exchange(twin) == own.exchange(honest.public_key())
    vector = np.zeros(5000, np.uint64)
    masks = Masks(own, [Member(name="x", masking_key=text) for text in texts])
    (vector,) = masks.masked(b"seal", [vector])
    assert looks_uniform(vector.tobytes())


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    return make_cohorts(tmp_path_factory.mktemp("cases"), STUDY)[0]


def run_until(folder, cohorts, last_round):
    """Stop a run just before the first site gets round `last_round`. Returns it, and all before."""
    run, parcels, replies = federation(folder, STUDY, cohorts), [], []
    first, *others = map(client_app_of, run.sites)

    def watched(message, context):
        parcels.append(parcel_of(message.content))
        if (parcels[-1].request.round, len(parcels) > 1) == (last_round, True):
            raise InterruptedError
        reply = first(message, context)
        replies.append(buffer_of(reply.content))
        return reply

    with pytest.raises(InterruptedError):
        run.run([watched, *others])
    return run.sites[0], parcels, replies


def failure_of(site, parcel, **changes):
    with pytest.raises(DeclinedError) as declined:
        site.answer(replace(parcel, request=parcel.request.model_copy(update=changes)))
    return declined.value.failure


def test_every_reply_of_a_run_is_masked(tmp_path, cohorts):
    _, parcels, (check, census, *rest) = run_until(tmp_path, cohorts, 3)
    assert check == parcels[0].request.seal
    assert np.abs(np.frombuffer(census[32:], np.int64)).min() > 2**20
    assert len(rest) == 2
    assert all(map(looks_uniform, rest))


def test_a_round_has_one_reply_through_retries_and_restarts(tmp_path, cohorts, monkeypatch):
    _, parcels, replies = run_until(tmp_path, cohorts, 2)
    monkeypatch.setattr(client.tasks, "train_round", pytest.fail)
    restarted = federation(tmp_path, STUDY, cohorts).sites[0]
    assert restarted.answer(parcels[2]) == replies[2]
    assert failure_of(restarted, parcels[2], keep=()) is Failure.OUT_OF_ORDER
    assert failure_of(restarted, parcels[1]) is Failure.OUT_OF_ORDER
    (restarted.folder / "last-reply.bin").unlink()
    assert failure_of(restarted, parcels[2]) is Failure.OUT_OF_ORDER


@pytest.mark.parametrize("dies_in", ["write_atomically", "write_json"])
@pytest.mark.parametrize("having_written", [False, True])
def test_a_crash_at_any_write_never_puts_one_mask_on_two_contents(
    tmp_path, cohorts, monkeypatch, dies_in, having_written
):
    site, parcels, replies = run_until(tmp_path, cohorts, 1)
    write, train = getattr(client.journal, dies_in), client.tasks.train_round

    def dying(*arguments, **options):
        if having_written:
            write(*arguments, **options)
        raise InterruptedError

    # Like a GPU, which never trains to the same bits twice.
    seeds = iter(range(9))
    monkeypatch.setattr(
        client.tasks, "train_round", lambda *a, **o: train(*a, **o | {"seed": next(seeds)})
    )
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(client.journal, dies_in, dying)
        site.answer(parcels[2])
    released = {parcels[1].request.seal: {replies[1]}, parcels[2].request.seal: set()}
    for parcel in (parcels[1], parcels[2], parcels[2], parcels[1]):
        try:
            reply = federation(tmp_path, STUDY, cohorts).sites[0].answer(parcel)
            released[parcel.request.seal].add(reply)
        except DeclinedError as declined:
            assert declined.failure is Failure.OUT_OF_ORDER
    assert [len(contents) for contents in released.values()] == [1, 1]


def test_a_step_that_is_repeated_for_a_smaller_roster_is_another_update(
    tmp_path, cohorts, monkeypatch
):
    seeds, train = [], client.tasks.train_round

    def noting(*arguments, **options):
        seeds.append((options["step"], options["seed"]))
        return train(*arguments, **options)

    monkeypatch.setattr(client.tasks, "train_round", noting)
    site, parcels, _ = run_until(tmp_path, cohorts, 1)
    site.answer(parcels[2])
    smaller = federation(tmp_path, amend(STUDY, {"amendment": 1}), {n: cohorts[n] for n in "ab"})
    at_once = failure_of(smaller.sites[0], parcels[2], study=smaller.study.digest)
    assert at_once is Failure.OUT_OF_ORDER
    smaller.run()
    assert [step for step, _ in seeds[:2]] == [0, 0]
    assert len(set(seeds)) == len(seeds)


def test_a_swapped_key_a_smaller_group_or_other_ranges_are_refused(tmp_path, cohorts):
    site, parcels, _ = run_until(tmp_path, cohorts, 1)
    roster = site.study.model_dump()["roster"]
    stranger = federation(tmp_path / "other", STUDY, cohorts).study.roster[1].model_dump()
    for other in (roster[:2], [roster[0], stranger, roster[2]]):
        digest = amend(site.study, {"roster": other}).digest
        assert failure_of(site, parcels[2], study=digest) is Failure.OTHER_STUDY
    huge = {job: 1e9 * ranges for job, ranges in parcels[2].ranges.items()}
    assert failure_of(site, replace(parcels[2], ranges=huge)) is Failure.BAD_REQUEST
    retyped = {job: ranges.view(np.int32) for job, ranges in parcels[2].ranges.items()}
    assert failure_of(site, replace(parcels[2], ranges=retyped)) is Failure.BAD_REQUEST
    with pytest.raises(LungFedError, match=r"roster\.masking_key"):
        amend(site.study, {"roster": [*roster, roster[0] | {"name": "twin"}]})


def test_a_total_that_is_noise_never_reaches_the_model(tmp_path, cohorts):
    run = federation(tmp_path, STUDY, cohorts)
    first, *others = map(client_app_of, run.sites)

    def garbling(message, context):
        reply = first(message, context)
        if parcel_of(message.content).request.round == 1:
            good = buffer_of(reply.content)
            reply.content = buffer_content(good[:32] + good[:31:-1])
        return reply

    before = run.digests()
    with pytest.raises(LungFedError, match="add up to noise"):
        run.run([garbling, *others])
    assert run.state.record.jobs["kdbbn"].current == before["kdbbn"]


def test_a_patients_bootstrap_draws_do_not_follow_from_their_id(cohorts):
    cohort = cohorts["a"]
    scored = scored_as(STUDY, cohort.cases[:1], np.zeros((1, 3)))
    another_scan = replace(cohort.cases[-1], inputs_digest="other voxels")
    guessed = replace(cohort, cases=(*cohort.cases[:-1], another_scan))
    real, again, guess = (
        scored.counts(lambda _, c=c: c)["replicates"] for c in (cohort, cohort, guessed)
    )
    assert np.array_equal(real, again)
    assert not np.array_equal(real, guess)
