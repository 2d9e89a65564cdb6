"""Random events whose few keys make it likely that configured fields occur."""

from hypothesis import strategies as st

KEYS = st.sampled_from(["a", "b", "c", "b.c", "", "поле", 7])
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(),
    st.decimals(-1000, 1000, places=3).map(float),
    st.decimals(-1000, 1000, places=3).map(str),
    st.text(max_size=80),
    st.text("aZß İé 12.-東京都ア😀́", max_size=12),
    st.binary(max_size=12),
    st.sampled_from(["True", "FALSE", "-0.0", "17.0", "017.0", "1.2.0", "HTTP://u:p@Ёж.com.:80/a@b"]),
    st.floats(-1e6, 1e6, width=32).map(str),
    st.sampled_from(["2027-01-04", "1969-01-04T10:00:00.25+01:00", "10:00:00.250", "1E-7", "-P1DT2H0.5S"]),
    st.text("PT1DS.-e+0", max_size=7),
    st.text("aB:/@[].? ", max_size=10),
)
VALUES = st.recursive(
    SCALARS | st.lists(st.floats(-9, 9), min_size=2, max_size=2),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
EVENTS = st.dictionaries(KEYS, VALUES, max_size=5)
