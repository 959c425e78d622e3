"""No column name, dtype or container is special, and oversized inputs are rejected."""

import pickle
import tracemalloc
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mixtura import BernoulliMixture, GaussianMixture, KMeans, LatentClassModel, MixtureClassifier, load
from mixtura.estimators import large
from mixtura.limits import MAX_CANDIDATES, MAX_CATEGORIES, MAX_COVARIATE_CATEGORIES

RNG = np.random.default_rng(0)
CLASSES = np.arange(60) % 2
X = RNG.normal(size=(60, 2)) + 8 * CLASSES[:, None]
ATTRIBUTE_NAMES = ["dask", "tocsr", "to_frame", "chunks", "iloc", "columns", "numbers", "dtype", "sparse"]
SPECIAL_NAMES = [
    *ATTRIBUTE_NAMES,
    "toarray",
    "shape",
    "fit",
    "ndim",
    "__dask_graph__",
    "^b$",
    "*",
    "",
    "values",
]
CONTAINERS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}


def make_columns():
    """Return numeric columns with every special name, and one missing value."""
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=60) + 8 * CLASSES for name in SPECIAL_NAMES}
    columns["*"][3] = np.nan
    columns["dtype"] = columns["dtype"].round().astype(int)
    return columns


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "model", [GaussianMixture(2, covariance_type="diag"), LatentClassModel(2, "gaussian")]
)
def test_special_names_do_not_change_results(container, model):
    columns = make_columns()
    matrix = np.column_stack(list(columns.values()))
    frame = CONTAINERS[container](columns)
    expected = model.set_params(n_init=1, random_state=0).fit(matrix).score_samples(matrix)
    expected_outliers = model.is_outlier(matrix, 0.5)
    assert_allclose(model.fit(frame).score_samples(frame), expected)
    assert list(model.feature_names_in_) == SPECIAL_NAMES
    assert_array_equal(model.is_outlier(frame, 0.5), expected_outliers)
    assert "tocsr" in model.report(frame)
    if isinstance(model, GaussianMixture):
        assert_allclose(model.regress(frame, "^b$")[0], model.regress(matrix, "^b$")[0])


@pytest.mark.parametrize("container", CONTAINERS)
def test_special_names_of_categories_and_covariates(container):
    rng = np.random.default_rng(0)
    answers = {name: np.where(rng.random(60) < 0.2 + 0.6 * CLASSES, "yes", "no") for name in ("^b$", "*", "")}
    frame = CONTAINERS[container](answers)
    covariates = CONTAINERS[container]({name: rng.normal(size=60) for name in ("to_frame", "^b$")})
    model = LatentClassModel(2, random_state=0).fit(frame, covariates=covariates)
    assert model.categories_ == {name: ["no", "yes"] for name in answers}
    assert model.terms_ == ["intercept", "to_frame", "^b$"]
    assert model.sample(3)[0].columns == list(answers)
    assert "to_frame" in model.report(frame, covariates=covariates)


@pytest.mark.parametrize(
    "model", [KMeans(2), GaussianMixture(2, covariance_type="diag"), LatentClassModel(2)]
)
def test_special_names_in_dask_frame_with_weight_column(model):
    columns = {name: values for name, values in make_columns().items() if name not in ("*", "__dask_graph__")}
    frame = dd.from_pandas(pd.DataFrame(columns).assign(weight=2.0), npartitions=2)
    labels = model.set_params(n_init=1, random_state=0).fit_predict(frame, sample_weight="weight").compute()
    assert list(model.feature_names_in_) == list(columns)
    assert_array_equal(labels != labels[0], CLASSES)
    assert model.n_samples_ == 120


def test_dask_categories_may_differ_between_partitions():
    frame = pd.DataFrame({"x": X[:, 0], "region": np.arange(60) // 4})
    lazy_frame = dd.from_pandas(frame, npartitions=3).astype({"region": "category"})
    assert LatentClassModel(1).fit(lazy_frame).categories_ == {"region": list(range(15))}


@pytest.mark.parametrize(
    "model", [KMeans(2), GaussianMixture(2), LatentClassModel(2), BernoulliMixture(2, binarize=4)]
)
@pytest.mark.parametrize(
    "data",
    [
        xr.DataArray(X),
        xr.DataArray(X).chunk({"dim_0": 30}),
        pa.table({"a": X[:, 0], "b": X[:, 1]}),
        pa.record_batch({"a": X[:, 0], "b": X[:, 1]}),
    ],
    ids=["xarray", "xarray_dask", "table", "record_batch"],
)
@pytest.mark.filterwarnings("ignore:The model is not identified")
def test_pyarrow_and_xarray_inputs(model, data):
    labels = np.asarray(model.set_params(random_state=0).fit_predict(data))
    assert_array_equal(labels != labels[0], CLASSES)


def test_classifier_accepts_pyarrow():
    table = pa.table({"a": X[:, 0], "b": X[:, 1]})
    assert (
        MixtureClassifier(GaussianMixture()).fit(table, pa.chunked_array([CLASSES])).score(table, CLASSES)
        == 1
    )


WIDE_INTEGER_FRAMES = {
    "polars_int64": (2**53, lambda values: pl.DataFrame({"id": pl.Series(values, dtype=pl.Int64)})),
    "polars_uint64": (2**64 - 20, lambda values: pl.DataFrame({"id": pl.Series(values, dtype=pl.UInt64)})),
    "polars_int128": (-(2**100), lambda values: pl.DataFrame({"id": pl.Series(values, dtype=pl.Int128)})),
    "pandas_nullable": (2**63, lambda values: pd.DataFrame({"id": pd.array(values, "UInt64")})),
    "pandas_arrow": (2**60, lambda values: pd.DataFrame({"id": pd.array(values, "int64[pyarrow]")})),
    "pandas_object": (2**200, lambda values: pd.DataFrame({"id": pd.Series(values, dtype=object)})),
    "pyarrow": (2**62, lambda values: pa.table({"id": pa.array(values, pa.int64())})),
}


@pytest.mark.parametrize("name", WIDE_INTEGER_FRAMES)
@given(offsets=st.lists(st.integers(0, 9), min_size=2, max_size=20), has_missing=st.booleans())
def test_wide_integers_stay_distinct_categories(name, offsets, has_missing):
    start, make_frame = WIDE_INTEGER_FRAMES[name]
    values = [start + offset for offset in offsets]
    model = LatentClassModel(1, random_state=0).fit(make_frame([*values, None] if has_missing else values))
    assert model.categories_ == {"id": sorted(set(values))}
    samples = model.sample(30)[0]
    assert set(map(int, samples["id"].to_list())) <= set(values)
    assert np.isfinite(model.score(samples))


def test_wide_integers_survive_dask_saving_and_labels(tmp_path):
    values = [2**60 + index % 3 for index in range(59)]
    frame = pd.DataFrame({"id": pd.array([*values, None], "Int64"), "x": X[:, 0]})
    LatentClassModel(1).fit(dd.from_pandas(frame, npartitions=3)).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.categories_ == {"id": values[:3]}
    assert str(2**60 + 2) in model.report(frame)
    assert GaussianMixture(3, random_state=0).fit(X, labels=frame["id"]).classes_.tolist() == values[:3]


NUMBERS = [None, *range(100, 159)]
DECIMALS = [None, *map(Decimal, NUMBERS[1:])]


@pytest.mark.parametrize(
    "frame",
    [
        *(
            pl.DataFrame({"a": pl.Series(NUMBERS).cast(dtype)})
            for dtype in (pl.Int128, pl.UInt128, pl.Decimal(9, 2))
        ),
        *(pd.DataFrame({"a": pd.array(NUMBERS, dtype)}) for dtype in ("UInt8", "Float64", "int64[pyarrow]")),
        pd.DataFrame({"a": pd.array(DECIMALS, pd.ArrowDtype(pa.decimal128(9, 2)))}),
        pd.DataFrame({"a": pd.Series([pd.NA, *NUMBERS[1:]], dtype=object)}),
        pa.table({"a": pa.array(DECIMALS, pa.decimal256(50, 2))}),
    ],
)
def test_numeric_extension_dtypes(frame):
    assert_allclose(GaussianMixture().fit(frame).means_, [[129]])
    assert_allclose(LatentClassModel(1).fit(frame).profiles_["a"]["mean"], [129])


@pytest.mark.parametrize(
    "column",
    [
        pa.array(np.arange(60) % 12).dictionary_encode(),
        pa.array([bytes([200 + index % 12]) * 16 for index in range(60)], pa.uuid()),
        pa.array([f'"{index % 12}"' for index in range(60)], pa.json_()),
        pa.array([f"c{index % 12}" for index in range(60)], pa.large_string()),
    ],
    ids=["dictionary", "uuid", "json", "large_string"],
)
def test_categorical_extension_dtypes(column):
    table = pa.table({"a": column})
    assert len(LatentClassModel(1).fit(table).categories_["a"]) == 12
    if not isinstance(column.type, pa.BaseExtensionType):
        frame = table.to_pandas(types_mapper=pd.ArrowDtype)
        assert len(LatentClassModel(1).fit(frame).categories_["a"]) == 12


@pytest.mark.parametrize("model", [GaussianMixture(), LatentClassModel(1)])
@pytest.mark.parametrize(
    "frame",
    [
        pa.Table.from_pandas(pd.DataFrame({"bad": pd.period_range("2020", periods=3, freq="M")})),
        pa.table({"bad": [[1], [2], [3]]}),
        pa.Table.from_arrays([[1.0, 2.0], [3.0, 4.0]], ["bad", "bad"]),
        pl.DataFrame({"bad": [{"x": 1}, {"x": 2}]}),
        pd.DataFrame({"bad": pd.array([[1], [2, 3]], pd.ArrowDtype(pa.list_(pa.int64())))}),
    ],
)
def test_unusable_column_is_named(model, frame):
    with pytest.raises(ValueError, match="'bad'"):
        model.fit(frame)


def test_signed_and_unsigned_polars_columns():
    frame = pl.DataFrame(
        {"a": [-1, 1, 3], "b": pl.Series([2, 9, 4], dtype=pl.UInt64), "c": [True, False, False]}
    )
    assert_allclose(KMeans(1).fit(frame).cluster_centers_, [[1, 5, 1 / 3]])


def test_duplicate_covariate_names_are_rejected():
    with pytest.raises(ValueError, match="2 columns named 'a'"):
        LatentClassModel(2).fit(X, covariates=pd.DataFrame(X, columns=["a", "a"]))


def test_memmap_copy_is_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(large, "MAPPED_BYTES", 64)
    np.save(tmp_path / "X.npy", X)
    GaussianMixture(2).fit(np.load(tmp_path / "X.npy", mmap_mode="r").copy(), start_labels=CLASSES)


def test_pickle_omits_dask_training_samples():
    model = KMeans(2, random_state=0).fit(da.from_array(X, (30, 2)))
    assert X[0].tobytes() not in pickle.dumps(model)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.labels_.compute())


@pytest.mark.parametrize("candidates", [range(1, 10**6), range(1, 10**30), [1] * (MAX_CANDIDATES + 1)])
def test_too_many_candidates_are_rejected_before_expansion(candidates):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="limit of 1,000 candidates"):
            GaussianMixture(candidates).fit(X)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
    GaussianMixture([1] * MAX_CANDIDATES).fit(X)


@pytest.mark.parametrize("row_count", [MAX_CATEGORIES + 1, 10 * MAX_CATEGORIES])
def test_too_many_categories_are_rejected(row_count):
    frame = pl.DataFrame({"id": np.arange(row_count)}).cast(pl.String)
    for data in frame, dd.from_pandas(frame.to_pandas(), npartitions=2):
        with pytest.raises(ValueError, match="'id' has more than the limit of 10,000 categories"):
            LatentClassModel(1).fit(data)
    assert LatentClassModel(1, "gaussian").fit(frame).n_samples_ == row_count


def test_too_many_covariate_categories_are_rejected():
    identifiers = pl.Series("id", np.arange(MAX_COVARIATE_CATEGORIES + 1)).cast(pl.String)
    with pytest.raises(ValueError, match="'id' has more than the limit of 1,000 categories"):
        LatentClassModel(2).fit(RNG.normal(size=(len(identifiers), 1)), covariates=identifiers)


@pytest.mark.parametrize("category_count", [3, 50])
def test_sampled_categories_follow_each_class_profile(category_count):
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=2000)
    codes = rng.binomial(category_count - 1, 0.3 + 0.4 * classes)
    data = np.column_stack([codes, rng.normal(size=2000) + 9 * classes])
    model = LatentClassModel(2, {0: "categorical"}, n_init=1, random_state=0).fit(data)
    samples, labels = model.sample(40_000)
    for category, expected in model.profiles_[0].items():
        assert_allclose([np.mean(samples[labels == k, 0] == category) for k in (0, 1)], expected, atol=0.015)
