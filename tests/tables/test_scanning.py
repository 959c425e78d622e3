"""Which files of a directory are read, and in what order."""

import os

import naive
import numpy as np
import polars as pl
import pytest
from commands import assert_refused, run
from numpy.testing import assert_allclose, assert_array_equal

from mixtura import GaussianMixture, KMeans
from mixtura.cli import fitting

FRAME = pl.DataFrame(naive.blobs([400, 300, 200], [[0, 0], [7, 1], [2, 8]])[0], ["a", "b"])
requires_posix = pytest.mark.skipif(os.name != "posix", reason="requires symbolic links and pipes")


@pytest.fixture
def directory(tmp_path):
    (path := tmp_path / "rows").mkdir()
    for index, partition in enumerate(FRAME.iter_slices(75)):
        partition.write_parquet(path / f"part{index}.parquet")
    return path


def test_numbered_files_are_read_in_order(directory):
    model = KMeans(3, random_state=0).fit(FRAME)
    assert_array_equal(model.predict(directory), model.predict(FRAME))


def test_file_with_unknown_suffix_is_named(directory):
    (directory / "part1.parquet").copy(directory / "part1.bak")
    with pytest.raises(ValueError, match=r"part1\.bak does not have the suffix of a table"):
        KMeans(3).fit(directory)


@requires_posix
def test_linked_subdirectory_is_read_and_protected(directory, tmp_path):
    (tmp_path / "storage").mkdir()
    FRAME.write_csv(tmp_path / "storage/more.csv")
    (directory / "link").symlink_to(tmp_path / "storage")
    assert len(KMeans(3, random_state=0).fit(directory).labels_) == 1800
    assert_refused(
        run("fit", directory, "--labels", tmp_path / "storage/more.csv"), "inside an input directory"
    )


@requires_posix
@pytest.mark.parametrize(("target", "message"), [("absent", "dangling link"), (".", "would be read twice")])
def test_invalid_link_is_named(target, message, directory):
    (directory / "link.parquet").symlink_to(target)
    with pytest.raises(ValueError, match=rf"link\.parquet .*{message}"):
        KMeans(3).fit(directory)


@requires_posix
def test_pipe_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="is a pipe"):
        KMeans(3).fit(tmp_path / "pipe")


def test_hive_partition_columns_are_kept(tmp_path):
    expected = FRAME.with_columns(site=pl.Series(["a b/c"] * 450 + ["north"] * 450))
    for (site,), partition in expected.group_by("site"):
        (path := tmp_path / "rows" / f"site={site.replace('/', '%2F')}").mkdir(parents=True)
        partition.drop("site").write_parquet(path / "0.parquet")
    run("fit", tmp_path / "rows", "-k", "3", "--labels", tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet")[expected.columns].equals(expected)


@pytest.mark.parametrize("order", [1, -1])
def test_each_file_has_its_decimal_mark(order, tmp_path):
    contents = ["a;b\n1,5;1\n2,25;2\n", "a,b\n1.125,3\n2.125,4\n"][::order]
    (path := tmp_path / "rows").mkdir()
    for index, content in enumerate(contents):
        (path / f"{index}.csv").write_text(content)
    assert_allclose(KMeans(1).fit(path).cluster_centers_, [[1.75, 2.5]])
    assert "1.75" in run("fit", path, "-k", 1, "--model", "kmeans", "--columns", "a,b").out


def test_files_with_different_units_are_refused(tmp_path):
    (tmp_path / "0.csv").write_text("a,b\n" + "".join(f"{index}.5k,1.5\n" for index in range(20)))
    (tmp_path / "1.csv").write_text("a,b\n25000,3\n26000,4\n")
    with pytest.raises(ValueError, match=r"mixes units.*1\.csv"):
        KMeans(1).fit(tmp_path)
    assert_refused(run("fit", tmp_path, "-k", 1), "mixes units")


def test_file_that_changes_before_labels_is_an_error(directory, tmp_path, monkeypatch):
    write_labels = fitting.write_labels

    def truncate_and_write(*arguments, **options):
        FRAME.head(10).write_parquet(directory / "part5.parquet")
        write_labels(*arguments, **options)

    monkeypatch.setattr(fitting, "write_labels", truncate_and_write)
    result = run("fit", directory, "-k", 3, "--labels", tmp_path / "labels.csv")
    assert result.status == 2
    assert "part5.parquet changed" in result.err
    assert not (tmp_path / "labels.csv").exists()


@pytest.mark.parametrize("estimator", [GaussianMixture, KMeans])
def test_directory_is_a_batch(estimator, directory):
    actual, expected = (
        estimator(3, random_state=0).fit(FRAME[::3]).partial_fit(X) for X in (directory, FRAME)
    )
    assert actual.n_samples_ == expected.n_samples_
    assert_allclose(actual._get_locations(), expected._get_locations(), atol=0.01)
    with pytest.raises(ValueError, match="needs the rows in memory"):
        actual.report(directory)


@pytest.mark.parametrize("row_count", [900, 90_000])
def test_float32_files_give_float32_parameters(row_count, tmp_path):
    FRAME.sample(row_count, with_replacement=True, seed=0).cast(pl.Float32).write_parquet(tmp_path / "rows")
    assert GaussianMixture(3, n_init=1).fit(tmp_path / "rows").means_.dtype == np.float32
