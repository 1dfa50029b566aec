"""Typed input stays typed, and a file that expands past a limit is rejected."""

import gzip
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

from evohpo import InputError
from evohpo.objectives.readers.table_dataset import load_table

SIZE = 120


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    weights = rng.integers(50, 99, SIZE) + 0.125
    return pd.DataFrame(
        {"weight": weights, "age": rng.integers(30, 80, SIZE), "target": np.arange(SIZE) % 2}
    )


def test_large_ids_in_nullable_column_remain_distinct(frame):
    ids = pa.array([None, *(2**60 + n // 2 for n in range(1, SIZE))])
    parquet.write_table(pa.table(frame).append_column("patient_id", ids), "t.parquet")
    assert load_table("t.parquet").summary.group_count == SIZE // 2 + 1


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", None])
def test_typed_number_ignores_the_decimal_comma_of_a_text_column(frame, name):
    frame["dose"] = np.resize(["1,5", "2,25"], SIZE)[np.argsort(frame["age"])]
    if name:
        (frame.to_excel if name.endswith("xlsx") else frame.to_parquet)(name, index=False)
    features = load_table(name or frame).features
    assert features["weight"].tolist() == frame["weight"].tolist()
    assert set(features["dose"]) == {1.5, 2.25}


def test_binary_and_nested_columns_are_reported_and_excluded(frame):
    frame.assign(
        blob=[b"\xff%d" % n for n in range(SIZE)],
        codes=[[1, 2]] * SIZE,
        ward=[b"east", b"west", b"west"] * 40,
        stage=pd.Categorical(np.arange(SIZE) % 7),
    ).to_parquet("t.parquet")
    summary = load_table("t.parquet").summary
    assert "blob (binary data), codes (binary data)" in " ".join(summary.notes)
    assert summary.roles["ward"] == summary.roles["stage"] == "categorical"


def test_partitioned_parquet_directory_loads_as_one_table(frame):
    frame.assign(site=np.resize(["a", "b", "c"], SIZE)).to_parquet("parts", partition_cols=["site"])
    table = load_table("parts")
    assert sorted(table.features["weight"]) == sorted(frame["weight"])
    assert table.summary.roles["site"] == "categorical"


def test_formula_without_cached_value_raises_input_error(frame):
    frame.to_excel("t.xlsx", index=False)
    workbook = openpyxl.load_workbook("t.xlsx")
    workbook.active["A7"] = "=B7*2"
    workbook.save("t.xlsx")
    with pytest.raises(InputError, match="formula in A7 has no stored value"):
        load_table("t.xlsx")


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_and_missing_codes_are_read(frame, suffix):
    frame = frame.assign(ward=np.arange(SIZE) % 3 + 1).astype(float)
    frame.loc[:1, "age"] = 81
    labels = {"target": {0: "alive", 1: "dead"}, "ward": {1: "ICU", 2: "East", 3: "West"}}
    labels["age"] = {81: "over 80"}
    if suffix == "sav":
        frame.loc[2, "weight"] = 999
        missing = {"missing_ranges": {"weight": [999]}}
    else:
        frame["weight"] = [*frame["weight"][:2], "a", *frame["weight"][3:]]
        missing = {"missing_user_values": {"weight": ["a"]}}
    write_file = getattr(pyreadstat, f"write_{suffix}")
    write_file(frame, f"t.{suffix}", variable_value_labels=labels, **missing)
    table = load_table(f"t.{suffix}")
    weight, age, ward = table.schema.inputs
    assert table.summary.classes == ["target=alive", "target=dead"]
    assert (weight.kind, age.suspected_codes) == ("number", [81])
    assert ward.categories == ["east", "icu", "west"]
    assert table.features.index[table.features["weight"].isna()].tolist() == [2]


def test_sas_transport_file_equals_its_table(frame):
    pyreadstat.write_xport(frame, "t.xpt")
    assert load_table("t.xpt").summary.fingerprint == load_table(frame).summary.fingerprint


def write_parquet_bomb():
    cells = pa.DictionaryArray.from_arrays(np.zeros(10**6, np.int32), ["x" * 10_000])
    table = pa.table({"a": cells, "b": cells})
    parquet.write_table(table, "bomb.parquet", compression="zstd", store_schema=False)
    return "bomb.parquet"


def write_gzip_bomb():
    with gzip.open("bomb.csv.gz", "wb", compresslevel=1) as file:
        file.writelines([b"a,b\n", *[b"1," * 500_000] * 490])
    return "bomb.csv.gz"


@pytest.mark.slow
@pytest.mark.parametrize("write_file", [write_parquet_bomb, write_gzip_bomb])
def test_file_that_expands_past_a_limit_is_rejected_within_4_gb(frame, write_file):
    script = (
        f"ulimit -v 4000000; {sys.executable} -m evohpo.cli inspect table --data {write_file()}"
    )
    result = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "over the limit" in result.stderr
