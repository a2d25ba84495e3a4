import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr
from scipy.stats import multivariate_normal, norm

from icflib import InputError
from icflib.analysis.inference import infer
from icflib.analysis.likelihood import Likelihood
from icflib.analysis.measurement import Measured
from icflib.data.readers.curves import read_columns
from icflib.model.space import Space

AT = np.array([2.0, -3, 0.1, 0.1, 1, -1.3])


def likelihood(model, **measured):
    return Likelihood(model, measured, Space.of(model), np.random.default_rng(0))


@given(st.floats(0.8, 2), st.floats(0.5, 1.5), st.floats(-1, 1), st.booleans())
def test_a_blurred_gaussian_is_the_wider_gaussian(peak, width, blur, shift, tabulated):
    offsets = np.random.default_rng(0).permutation(np.linspace(-7, 7, 400))
    table = np.column_stack([100 + offsets, 7 * norm.pdf(offsets, 0.4, blur)])
    instrument = {"instrument": table, "centre": 100} if tabulated else {"instrument": blur * 2.35482}
    measured = Measured(AT, at=AT, amplitude=3, background=0.2, shift=shift, lines=[1], **instrument)
    fit = likelihood(peak, line=measured)
    points = fit.space.at(np.zeros((1, 1))) | {"width": np.array([width]), "line line 1": np.array([0.5])}
    x = np.sort(AT) - shift - 0.4 * tabulated
    exact = 3 * norm.pdf(x, 0, np.hypot(width, blur)) + 0.2 + 0.5 * np.exp(-0.5 * ((x - 1) / blur) ** 2)
    np.testing.assert_allclose(fit.expected(points)[0][0], exact, atol=2e-3)


@given(st.integers(0, 1000))
def test_the_likelihood_is_the_dense_multivariate_normal(formula, seed):
    rng, x = np.random.default_rng(seed), np.arange(20.0)
    error = {"y": rng.normal(size=(30, 1)) * np.sin(x)}
    model = formula(lambda a: {"y": a[:, None] * torch.from_numpy(x)}, {"a": (1, 2)}, error=error, dof=4)
    y = x + rng.normal(size=20)
    fit = likelihood(model, y=Measured(y, amplitude=(0.5, 2), noise=(0.1, 2), jitter=0.3))
    z = rng.normal(size=(1, len(fit.space.free)))
    fit.update_errors(z)
    p = {name: v[0] for name, v in fit.space.at(ndtr(z)).items()}
    gain, link = p["y amplitude"] * fit.error_scale(fit.space.at(ndtr(z)))[0], p["y correlation"]
    fresh = p["y noise"] ** 2 + (0.3 * p["a"] * p["y amplitude"]) ** 2
    sigma, columns = np.sqrt(fresh / (1 - link**2) + gain**2 * fit.rest), gain * fit.columns.numpy()
    covariance = np.outer(sigma, sigma) * link ** abs(x - x[:, None]) + columns.T @ columns
    exact = multivariate_normal.logpdf(y, p["a"] * p["y amplitude"] * x, covariance)
    assert fit(z)[0] == pytest.approx(exact + 10 * np.log(2 * np.pi), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": AT[:3]}, r"shape \(3,\)"),
        ({"values": AT * np.nan}, "every value is NaN"),
        ({"errors": -abs(AT)}, "value 1 is"),
        ({"at": 1000 * AT}, "covers -12 to 12. Check the unit"),
        ({"shift": (-10, 10)}, "needs the model from -13 to 12"),
        ({"instrument": -1}, "positive FWHM"),
        ({"instrument": 0.01}, "narrower than a step"),
        ({"instrument": [[50, 0], [51, 1], [52, 0]]}, "misses its 'centre'"),
        ({"lines": [0]}, "from an `instrument`"),
        ({"noise": (0, 1)}, "must be positive"),
        ({"correlation": 1}, "between -1 and 1"),
        ({"noise": False}, "no noise and no model error"),
        ({"values": np.ones(30_000), "at": np.zeros(30_000)}, "at most 20,000"),
    ],
)
def test_a_bad_measurement_is_refused(peak, options, message):
    with pytest.raises(InputError, match=message):
        infer(peak, {"line": Measured(**{"values": AT, "at": AT, **options})})


@pytest.mark.parametrize(
    ("measured", "message"),
    [
        ({"power": -1}, "learned its logarithm"),
        ({"level": Measured(1, shift=True)}, "only a signal takes `shift`"),
        ({"trace": Measured(AT, at=AT)}, "no axis"),
        ({"other": 1}, "no output 'other'"),
        ({}, "at least one"),
    ],
)
def test_a_measurement_must_suit_its_output(surrogate, measured, message):
    with pytest.raises(InputError, match=message):
        infer(surrogate, measured)


def test_columns_are_read_under_comments_and_a_heading(tmp_path):
    (tmp_path / "m.csv").write_text("# a note\nenergy, counts, error\n2, 5, 0.1\n\n1, nan, 0.2  # lost\n")
    measured = Measured.from_rows(read_columns(tmp_path / "m.csv"), {"shift": True})
    np.testing.assert_equal(
        [measured.at, measured.values, measured.errors], [[2, 1], [5, np.nan], [0.1, 0.2]]
    )
    with pytest.raises(InputError, match="no option 'shfit'"):
        Measured.from_rows(np.ones((2, 2)), {"shfit": True})


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2.25\n3 -4e-3\n",
        "Shot 12\nRun of 2016\n\nt (ns);v\n1,5;2,25\n;\n3;-4E-3\n",
        '"t","v",\r\n"1.5","2.25",\r\n,,\r\n"3","-0.004",\r\n',
        "t\tv\n1,5\t2,25\n3\t-0,004\n",
        "  1.5D+00   2.25D+00\n  3.0D+00  -4.0D-03\n",
    ],
)
def test_a_curve_as_people_save_it_reads_like_the_clean_one(tmp_path, text):
    (tmp_path / "m.txt").write_text(text)
    assert read_columns(tmp_path / "m.txt").tolist() == [[1.5, 2.25], [3, -0.004]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2\n3\n", "line 2"),
        ("1,500;2,500\n", "line 1"),
        ("1,5,2,5\n", "4 columns"),
        ("1 2\n3 x\n", "line 2"),
        ("1 lost\n3 4\n", "line 1"),
        ("1 2\n3 4 5\n", "line 2"),
        ("t v\n", "no rows"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "m.txt").write_text(text)
    with pytest.raises(InputError, match=f"m.txt.* {message}"):
        read_columns(tmp_path / "m.txt")
