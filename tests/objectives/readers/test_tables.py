import numpy as np
import pandas as pd
import pytest
from scoring import (
    compute_metrics,
    compute_paired_difference,
    expand_binary_probabilities,
)

from evohpo.objectives.errors import InputError
from evohpo.objectives.evaluation.intervals import estimate_mean
from evohpo.objectives.heart import HeartObjective
from evohpo.objectives.heart.uci import CLEVELAND, UciConventions
from evohpo.objectives.readers.table_dataset import load_table

RNG = np.random.default_rng(0)
REFERENCE_TABLE = pd.DataFrame(
    {
        "Blood Pressure": RNG.integers(900, 1800, 60) / 10,
        "platelets": RNG.integers(900, 400_000, 60),
        "pain": RNG.choice(["none", "mild, at rest", "s\xe9v\xe8re"], 60),
        "age": [None, *RNG.integers(30, 80, 59).astype(str)],
        "target": np.arange(60) % 2,
    }
)
REFERENCE_CSV = REFERENCE_TABLE.to_csv(index=False, lineterminator="\n")


def add_thousands_separator(mark):
    return REFERENCE_TABLE.assign(
        platelets=[f"{n:,}".replace(",", mark) for n in REFERENCE_TABLE["platelets"]]
    )


FILE_VARIANTS = {
    "semicolons and decimal commas": add_thousands_separator(".")
    .to_csv(index=False, sep=";", decimal=",")
    .encode(),
    "thousands": add_thousands_separator(",").to_csv(index=False).encode(),
    "narrow spaces": add_thousands_separator("\u202f").to_csv(index=False).encode(),
    "byte-order mark": REFERENCE_CSV.encode("utf-8-sig"),
    "windows": REFERENCE_CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac": REFERENCE_CSV.replace("\n", "\r").encode(),
    "unicode text": REFERENCE_TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "upper case": REFERENCE_CSV.upper().encode(),
    "empty rows": REFERENCE_CSV.replace("\n", "\n\n,,,,\n").encode(),
    "title": f"Ward 3, January\nExported,,,,\n\n{REFERENCE_CSV}".encode(),
    "index and ids": REFERENCE_TABLE.assign(record_id=range(60), name=[f"P{n}" for n in range(60)])
    .to_csv()
    .encode(),
    "decomposed accents": REFERENCE_CSV.replace("\xe9", "e\u0301", 3).encode(),
    "dates": REFERENCE_TABLE.assign(seen=[f"{1 + n % 9} Jan 2020" for n in range(60)])
    .to_csv(index=False)
    .encode(),
    "joined tables": REFERENCE_TABLE.set_axis([*range(30)] * 2).to_csv().encode(),
    "missing marks": REFERENCE_TABLE.to_csv(index=False, na_rep="?").encode(),
}


@pytest.fixture
def load_contents(tmp_path):
    def load_contents(contents, target=None, positive=None, group=None, drop=(), task=None):
        if isinstance(contents, pd.DataFrame):
            contents = contents.to_csv(index=False)
        path = tmp_path / "table.csv"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return load_table(
            path,
            UciConventions(),
            target=target,
            positive=positive,
            group=group,
            drop=drop,
            task=task,
        )

    return load_contents


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_have_the_same_fingerprint(load_contents, variant):
    table = load_contents(FILE_VARIANTS[variant])
    assert table.features["platelets"].tolist() == REFERENCE_TABLE["platelets"].tolist()
    assert table.summary.fingerprint == load_contents(REFERENCE_TABLE).summary.fingerprint


def test_uci_file_without_header_is_recognised(load_contents):
    table = load_contents(pd.read_csv(CLEVELAND, dtype=float).to_csv(index=False, header=False))
    assert table.summary.fingerprint == HeartObjective().dataset.summary.fingerprint


@pytest.mark.parametrize(
    ("table", "options", "expected_message"),
    [
        (REFERENCE_TABLE.rename(columns={"target": "died"}), {}, "«target» one of: died"),
        (REFERENCE_TABLE.assign(label=REFERENCE_TABLE["target"]), {}, "target, label"),
        (REFERENCE_TABLE, {"target": "pain", "task": "binary"}, "«positive"),
        (REFERENCE_TABLE, {"positive": "7"}, "0, 1"),
        (REFERENCE_TABLE, {"drop": ["aeg"]}, "age"),
        (REFERENCE_TABLE.assign(age=["old", *range(59)]), {}, "Line 2, column 'age': 'old'"),
        (
            REFERENCE_TABLE.assign(dose=["5 mg", "7 g"] * 15 + [f"{n} mg" for n in range(30)]),
            {},
            "dose",
        ),
        (
            pd.DataFrame({"n": ["1,234", "2,500", "7"] * 9, "target": [0, 1, 1] * 9}),
            {},
            "thousands",
        ),
        (REFERENCE_CSV + '1,2,"open,4,1\n' + REFERENCE_CSV.replace('"', ""), {}, "after line 61"),
        (REFERENCE_TABLE.assign(bp=["90", *(f"{n + 90}/80" for n in range(59))]), {}, "'90'"),
        (REFERENCE_CSV + "1,2\n", {}, "line 62"),
        (REFERENCE_CSV.replace("age", "Pain", 1), {}, "two columns called 'pain'"),
        (b"\x89PNG\0\0\x1a\xff\x81", {}, "not a text table"),
        ("", {}, "no table"),
    ],
    ids=range(14),
)
def test_ambiguous_or_invalid_table_raises_input_error(
    load_contents, table, options, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        load_contents(table, **options)


def test_a_negated_value_is_not_the_positive_class(load_contents):
    table = load_contents(REFERENCE_TABLE.assign(target=["no heart disease", "heart disease"] * 30))
    assert table.labels.tolist() == REFERENCE_TABLE["target"].tolist()


def test_positive_sets_labels_and_drop_removes_column(load_contents):
    table = load_contents(REFERENCE_TABLE, target="Pain", positive="Mild, at rest", drop=["target"])
    assert table.labels.tolist() == (REFERENCE_TABLE["pain"] == "mild, at rest").tolist()
    assert list(table.features) == ["blood_pressure", "platelets", "age"]


@pytest.mark.parametrize(
    ("column", "options"), [("PatientID", {}), ("case_id", {}), ("who", {"group": "who"})]
)
def test_no_patient_spans_two_splits(tmp_path, column, options):
    patient_ids = np.arange(60) % 20
    REFERENCE_TABLE.assign(**{column: patient_ids}).to_csv(tmp_path / "visits.csv", index=False)
    objective = HeartObjective(data=tmp_path / "visits.csv", **options)
    assert column.lower() not in objective.dataset.features
    patients_by_split = [set(patient_ids[rows]) for rows in objective.split_indices.values()]
    assert sum(map(len, patients_by_split)) == 20


def test_rows_that_are_equal_by_chance_are_independent(load_contents):
    rows = pd.DataFrame(
        {"a": np.arange(600) % 5, "b": np.arange(600) % 7, "target": RNG.integers(2, size=600)}
    )
    table = load_contents(rows)
    assert (table.summary.rows, len(set(table.groups))) == (600, 600)
    assert len(set(load_contents(rows.assign(patient_id=np.arange(600) // 3)).groups)) == 200


def test_intervals_count_patients_not_rows():
    labels, model = np.arange(40) % 2, expand_binary_probabilities(RNG.random(40))
    expected_interval = compute_metrics(labels, model)["accuracy_interval"]
    repeated_metrics = compute_metrics(
        np.tile(labels, 3), np.tile(model, (3, 1)), np.tile(np.arange(40), 3)
    )
    assert repeated_metrics["accuracy_interval"] == pytest.approx(expected_interval, abs=0.005)
    assert estimate_mean([1, 2, 3])["interval"] == pytest.approx([2 - 2.484, 2 + 2.484], abs=1e-3)


def test_paired_difference_verdicts():
    labels, groups = np.arange(40) % 2, np.arange(40)
    accurate = expand_binary_probabilities(0.1 + 0.8 * labels)
    chance = expand_binary_probabilities(RNG.uniform(0.4, 0.6, 40))
    pairs = [(accurate, chance), (chance, accurate), (accurate, accurate)]
    verdicts = [compute_paired_difference(labels, *pair, groups)["verdict"] for pair in pairs]
    assert verdicts == ["better", "worse", "within noise"]


def test_name_column_in_any_script_is_dropped(tmp_path):
    names = [f"{chr(0x410 + n % 30)}{chr(0x4E00 + n)}" for n in range(60)]
    REFERENCE_TABLE.assign(who=names).to_csv(tmp_path / "named.csv", index=False)
    assert "who" not in load_table(tmp_path / "named.csv").features
