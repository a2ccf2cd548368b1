"""Whole processes from a table to labelled rows, beside a pandas and scikit-learn script.

python benchmarks/tables.py [csv] [xlsx] [wide] [encodings] [help] [big]

`big` runs only when named: it writes 4 GB npy and Parquet files, and needs 25 GB of disk.
"""

import argparse
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

METASEED = [sys.executable, "-m", "metaseed"]
PEER = """
import sys
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

table = pd.read_excel(sys.argv[1]) if sys.argv[1].endswith("xlsx") else pd.read_csv(sys.argv[1])
scaled = StandardScaler().fit_transform(table)
table["cluster"] = KMeans(8, n_init=10, random_state=0).fit_predict(scaled)
table.to_csv(sys.argv[2], index=False)
"""
# In a process of its own, since a child's peak memory starts at its parent's.
MAKE = """
import sys
import numpy as np
import polars as pl

path, n, d = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
rng = np.random.default_rng(0)
centers, shares, units = 2 * rng.normal(size=(8, d)), rng.dirichlet([4] * 8), rng.uniform(1, 200, d)
groups = []


def rows(count):
    drawn = rng.choice(8, count, p=shares)
    groups.append(drawn.astype(np.int8))
    return (10 + centers[drawn] + rng.normal(size=(count, d))) * units


if path.endswith("npy"):
    array = np.lib.format.open_memmap(path, "w+", np.float32, (n, d))
    for start in range(0, n, 100_000):
        array[start : start + 100_000] = rows(min(100_000, n - start))
elif path.endswith("parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({f"x{j}": pa.float32() for j in range(d)})
    with pq.ParquetWriter(path, schema) as file:  # row groups of a million, as pandas writes them
        for start in range(0, n, 2**20):
            columns = rows(min(2**20, n - start)).T.astype(np.float32, order="C")
            file.write_table(pa.table(list(columns), schema=schema))
else:
    table = pl.DataFrame(rows(n).round(3))
    table.write_excel(path) if path.endswith("xlsx") else table.write_csv(path)
np.save(f"{path}.groups.npy", np.concatenate(groups))
"""
TOWNS = [
    ("cp1252", "München Köln Düsseldorf Nürnberg Berlin Gießen"),
    ("cp1252", "Orléans Besançon Nîmes Paris Créteil Béziers"),
    ("cp1252", "Málaga Córdoba León Madrid Logroño Cádiz"),
    ("cp1252", "Brasília Goiânia Maceió Belém Recife Ribeirão"),
    ("cp1252", "Malmö Göteborg Västerås Umeå Lund Tromsø"),
    ("cp1252", "£5 £12 £7"),
    ("cp1252", "5€ 12€ 7€"),
    ("cp1250", "Łódź Kraków Gdańsk Poznań Wrocław Częstochowa"),
    ("cp1250", "Plzeň Brno Děčín Třebíč Přerov České"),
    ("cp1251", "Москва Казань Самара Омск Пермь Воронеж"),
    ("cp1253", "Αθήνα Πάτρα Λάρισα Βόλος Θεσσαλονίκη Χανιά"),
    ("cp1254", "İstanbul Muğla Eskişehir Diyarbakır Çorum Şanlıurfa"),
    ("cp1255", "ירושלים חיפה אשדוד נתניה חולון רחובות"),
    ("cp1256", "القاهرة الرياض دبي بيروت عمان الدوحة"),
    ("cp1257", "Šiauliai Klaipėda Panevėžys Marijampolė Vilnius Telšiai"),
    ("gb18030", "北京 上海 广州 深圳 成都 杭州"),
    ("big5", "臺北市 高雄市 臺中市 新竹縣 桃園市 花蓮縣"),
    ("cp932", "東京都 大阪府 さいたま市 横浜市 札幌市 福岡市"),
    ("cp949", "서울특별시 부산광역시 대구 인천 광주 대전"),
]


def run(command):
    """Return a process's seconds and peak resident megabytes."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {command}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def make(path, n_rows, n_columns):
    run([sys.executable, "-c", MAKE, path, str(n_rows), str(n_columns)])
    return path


def best(command, repeats):
    return min(run(command) for _ in range(repeats))


def beside_peer(table, n_rows, repeats):
    out = table.parent / "out"
    make(table, n_rows, 12)
    commands = {
        "script": [sys.executable, "-c", PEER, table, table.parent / "peer.csv"],
        "cluster": [*METASEED, "cluster", table, "-k", "8", "--out", out],
        "predict": [*METASEED, "predict", out / "model.json", table, "--out", out / "new.csv"],
    }
    measured = {name: best(command, repeats) for name, command in commands.items()}
    print(f"{table.suffix[1:]}, {n_rows:,} x 12, k=8")
    for name, (seconds, megabytes) in measured.items():
        speed = measured["script"][0] / seconds
        print(f"  {name:8} {seconds:6.2f} s {megabytes:6.0f} MB {speed:5.1f}x as fast")
    print(f"  report   {(out / 'report.html').stat().st_size / 1e6:6.2f} MB")


def by_width(folder, repeats):
    times = {}
    for width in (5, 5_000, 20_000):
        table = make(folder / "wide.csv", 30, width)
        command = [*METASEED, "cluster", table, "--out", folder / "out"]
        times[width], megabytes = best(command, repeats)
        ratio = times[width] / times[5]
        print(f"30 x {width:,}: {times[width]:.2f} s, {megabytes:.0f} MB, {ratio:.1f}x as long")


def encodings(folder):
    """Count the tables that are decoded rightly, wrongly with a warning, and wrongly without."""
    from metaseed.tables import read_table

    rng, counts = random.Random(0), Counter()
    for (encoding, words), (n_rows, every) in product(TOWNS, [(12, 1), (240, 1), (240, 40)]):
        towns = [rng.choice(words.split()) if i % every == 0 else "x" for i in range(n_rows)]
        rows = (f"C{i},{town},{999 * rng.random():.2f}\n" for i, town in enumerate(towns))
        (folder / "t.csv").write_text("name,town,spend\n" + "".join(rows), encoding)
        with warnings.catch_warnings(record=True, action="always") as told:
            is_right = read_table(folder / "t.csv").sample["town"].to_list() == towns
        counts[("wrong", "right")[is_right] + " with a warning" * bool(told)] += 1
    print(f"Encodings of {counts.total()} tables: {dict(counts)}")


def start_up():
    ours, _ = best([*METASEED, "--help"], 5)
    theirs, _ = best([sys.executable, "-c", "from sklearn.cluster import KMeans"], 5)
    print(f"--help {ours:.3f} s; importing scikit-learn's {theirs:.3f} s; {ours / theirs:.2f}x")


def run_capped(command, cap):
    """Return a process's seconds and the most private megabytes seen, with those capped."""
    import psutil

    began, peak = time.perf_counter(), 0
    limit = partial(resource.setrlimit, resource.RLIMIT_DATA, (cap, cap))
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, preexec_fn=limit)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):  # under a cap, a child does the work
            peak = max(peak, sum(p.memory_info().data for p in (process, *process.children())))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"Failed: {command}")
    return time.perf_counter() - began, peak / 1e6


def agreement(table, out):
    """The adjusted Rand index of the clusters written against the groups generated."""
    import numpy as np
    import polars as pl
    from sklearn.metrics import adjusted_rand_score

    labels = pl.scan_csv(out / "clusters.csv").select("cluster").collect(engine="streaming")
    return adjusted_rand_score(np.load(f"{table}.groups.npy"), labels["cluster"])


def past_memory(folder, gigabytes):
    for name in ("big.npy", "big.parquet"):
        table = make(folder / name, int(gigabytes * 1e9 / 256), 64)
        command = [*METASEED, "cluster", table, "-k", "8", "--out", folder / "out"]
        seconds, megabytes = run_capped(command, 10**9)
        print(
            f"{name}, {table.stat().st_size / 1e9:.2f} GB, under a 1 GB cap: {seconds:.0f} s, "
            f"{megabytes:.0f} MB, ARI {agreement(table, folder / 'out'):.4f}",
            flush=True,
        )
        table.unlink()
        shutil.rmtree(folder / "out")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["csv", "xlsx", "wide", "encodings", "help"])
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--gigabytes", type=float, default=4)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "csv" in arguments.parts:
            beside_peer(Path(folder, "table.csv"), 1_000_000, arguments.repeats)
        if "xlsx" in arguments.parts:
            beside_peer(Path(folder, "table.xlsx"), 100_000, arguments.repeats)
        if "wide" in arguments.parts:
            by_width(Path(folder), arguments.repeats)
        if "encodings" in arguments.parts:
            encodings(Path(folder))
        if "help" in arguments.parts:
            start_up()
        if "big" in arguments.parts:
            past_memory(Path(folder), arguments.gigabytes)


if __name__ == "__main__":
    main()
