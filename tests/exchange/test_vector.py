import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shared_models.exchange.vector import (
    PIECE_CODES,
    Encoding,
    Field,
    Total,
    VectorFormat,
    code_limit,
)
from shared_models.study.schema import MAX_SITES
from tests.made_up import masked_roster

ALONE = (*masked_roster(1), b"seal")


def summed(vector_format, contributions):
    total = Total(vector_format)
    for values, masks in zip(contributions, masked_roster(len(contributions)), strict=True):
        total.add(vector_format.encode(values, masks, b"seal"))
    return total.read()


@example(sites=MAX_SITES, length=3, seed=0)
@example(sites=3, length=2 * PIECE_CODES + 1, seed=0)
@example(sites=9, length=PIECE_CODES + 2, seed=0)
@settings(deadline=None)
@given(sites=st.integers(1, 20), length=st.integers(2, 41), seed=st.integers(0, 99))
def test_the_total_is_exact_even_when_every_site_is_at_its_limit(sites, length, seed):
    rng, limit = np.random.default_rng(seed), code_limit(sites)
    codes = rng.integers(-limit, limit + 1, (sites, length))
    codes[:, :2] = limit, -limit
    counts = rng.integers(0, 2**40, (sites, 2, 3))
    reals = rng.normal(size=(sites, 4)) * [1e-3, 1, 1e9, 1e25]
    fields = {
        "codes": Field(Encoding.CODE, (length,)),
        "counts": Field(Encoding.COUNT, (2, 3)),
        "reals": Field(Encoding.REAL, (4,)),
        "more codes": Field(Encoding.CODE, (length - 1,)),
    }
    columns = zip(codes, counts, reals, -codes[:, 1:], strict=True)
    rows = [dict(zip(fields, row, strict=True)) for row in columns]
    totals = summed(VectorFormat(fields, sites), rows)
    np.testing.assert_array_equal(totals["codes"], codes.sum(0))
    np.testing.assert_array_equal(totals["more codes"], -codes[:, 1:].sum(0))
    np.testing.assert_array_equal(totals["counts"], counts.sum(0))
    np.testing.assert_allclose(totals["reals"], reals.sum(0), rtol=1e-10, atol=1e-9)


@pytest.mark.parametrize(("sites", "nbytes"), [(8, 1500), (9, 2000)])
def test_codes_take_12_bits_up_to_eight_sites(sites, nbytes):
    vector_format = VectorFormat({"x": Field(Encoding.CODE, (1000,))}, sites)
    assert len(vector_format.encode({"x": np.zeros(1000, int)}, *ALONE)) == nbytes


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e40])
def test_a_value_that_cannot_be_summed_is_never_sent(value):
    with pytest.raises(FloatingPointError):
        VectorFormat({"x": Field(Encoding.REAL)}, 3).encode({"x": value}, *ALONE)


def test_a_vector_of_the_wrong_size_is_not_added():
    with pytest.raises(ValueError, match="9 bytes"):
        Total(VectorFormat({"x": Field(Encoding.COUNT)}, 3)).add(bytes(9))
