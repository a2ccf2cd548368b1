import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_blobs

from metaseed.report.segments import write_report
from metaseed.tables import cluster_table

MARKUP = '<img src=x onerror="alert(1)"> $a$ & </svg>'


@pytest.fixture(scope="module", params=[(2, "auto"), (30, 30)], ids=["2", "30"])
def report(request, tmp_path_factory):
    k, asked = request.param
    values, _ = make_blobs(60 * k, 8, centers=k, random_state=0)
    values[5, 1] = 500
    names = ["访问次数", MARKUP, "long_" * 60, *"abcde"]
    frame = pl.DataFrame(values, names).with_columns(
        pl.Series("name", [f"<b>{i}</b>" for i in range(len(values))])
    )
    result = cluster_table(frame, asked)
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(result, path, command=f"metaseed cluster {MARKUP}", warnings=[MARKUP])
    return k, values, result, path


def test_the_page_explains_the_clusters_and_shows_text_as_text(report, open_page):
    k, values, result, path = report
    page = open_page(path)

    def texts(selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return page.execute_script(script, selector)

    assert texts("img") == []
    assert texts(".card h3") == [f"Cluster {c}" for c in range(k)]
    assert texts(".map text") == [str(c) for c in range(k)]
    names = texts(".profile:first-of-type tbody th")
    first = dict(zip(names, texts(".profile:first-of-type tbody th + td"), strict=True))
    assert float(first["Rows"]) == (result.labels == 0).sum()
    usual = values[(result.labels == 0) & ~result.outliers]
    for j, name in ((0, "访问次数"), (1, MARKUP), *enumerate("abcde", 3)):
        mean, spread = map(float, first[name].split("±"))
        assert mean == pytest.approx(usual[:, j].mean(), rel=1e-3)
        assert spread == pytest.approx(usual[:, j].std(), rel=1e-2)
    script = "return [...document.querySelectorAll('.profile')].map(e => e.scrollWidth)"
    assert max(page.execute_script(script)) <= page.execute_script("return innerWidth")
    assert {"<b>0</b>", "<b>5</b> (outlier)"} <= set(texts(".map title"))
    assert len(texts(".x text")) >= 2
    assert len(texts(".card .rule")) == len(texts(".card .typical")) == k
    worst = texts("#outliers ~ .scroll tbody tr")[0]
    assert "<b>5</b>" in worst and f"{MARKUP} is 500" in worst
    assert len(texts(".decision polyline")) == (k == 2)


def test_the_page_is_small_for_any_table(tmp_path):
    names = [f"{i} {'<&>' * 300}" for i in range(520)]
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(300, 520)), names)
    write_report(cluster_table(frame, 210, keep_outliers=True, optimizer=None), tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 3e6
