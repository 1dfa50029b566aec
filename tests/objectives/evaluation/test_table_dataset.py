"""Tables that would cause leakage or a wrong value if they were read naively."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from evohpo.objectives.errors import InputError
from evohpo.objectives.heart import HeartObjective
from evohpo.objectives.readers.classes import order_classes
from evohpo.objectives.readers.sheets import read_sheet

ROW_COUNT = 240


@pytest.fixture
def rng():
    return np.random.default_rng(5)


@pytest.fixture
def cohort(rng):
    table = pd.DataFrame(
        {
            "years": rng.integers(20, 90, ROW_COUNT),
            "smoker": rng.integers(2, size=ROW_COUNT),
            "height": rng.normal(170, 9, ROW_COUNT).round(1),
            "sodium": rng.normal(140, 4, ROW_COUNT).round(),
            "glucose": rng.normal(100, 15, ROW_COUNT).round(),
        }
    )
    return table.assign(target=(table["years"] + rng.normal(0, 25, ROW_COUNT) > 55).astype(int))


@pytest.fixture
def visits(cohort, rng):
    """Three visits of each patient, in random order. The index is the patient."""
    table = pd.concat([cohort[:80]] * 3).sample(frac=1, random_state=0)
    return table.assign(
        sodium=rng.normal(140, 4, ROW_COUNT).round(2),
        glucose=table["glucose"] + rng.integers(-9, 9, ROW_COUNT),
    )


@pytest.fixture
def create_objective(tmp_path):
    def create(table, preamble="", **options):
        path = tmp_path / "table.csv"
        path.write_text(preamble + table.to_csv(index=False))
        return HeartObjective(data=path, **options)

    return create


@pytest.mark.parametrize("format_id", ["Z{}", "{}", "41{:03}7", "{}-x", "A-{:04}"])
def test_patient_column_is_detected_under_any_name(create_objective, visits, format_id):
    objective = create_objective(visits.assign(akte=[format_id.format(i) for i in visits.index]))
    assert objective.dataset.summary.group_count == 80
    assert "akte" not in objective.dataset.features
    assert sum(len(set(visits.index[rows])) for rows in objective.split_indices.values()) == 80


def test_patient_column_is_detected_despite_row_id_and_name_columns(create_objective, visits):
    names = [f"name {i * 7 % 80}" for i in visits.index]
    objective = create_objective(visits.assign(id=range(ROW_COUNT), akte=visits.index, who=names))
    assert objective.dataset.summary.group_count == 80
    assert "who" not in objective.dataset.features


def test_patients_are_inferred_from_sample_ids(create_objective, visits):
    objective = create_objective(
        visits.assign(id=[f"P{p}_V{n}" for n, p in enumerate(visits.index)])
    )
    assert objective.dataset.summary.group_count == 80


def test_column_name_alone_does_not_select_patient_column(create_objective, visits):
    table = visits.assign(
        pt=np.resize([12.5, 13.1, 14.0], ROW_COUNT),
        patient=np.resize(["inpatient", "outpatient", "emergency"], ROW_COUNT),
        akte=visits.index,
    )
    objective = create_objective(table)
    assert objective.dataset.summary.group_count == 80
    assert {"pt", "patient"} < set(objective.dataset.features)


def test_ambiguous_numeric_group_column_requires_group(create_objective, visits, rng):
    table = visits.assign(income=rng.integers(500, 90_000, 80)[visits.index])
    with pytest.raises(InputError, match=r"«group='income'» .* «group='none'"):
        create_objective(table)
    assert create_objective(table, group="none").dataset.summary.group_count == ROW_COUNT


@pytest.mark.parametrize("site_count", [4, 16, 60])
def test_site_column_is_not_a_patient_column(create_objective, cohort, rng, site_count):
    site = rng.integers(site_count, size=ROW_COUNT)
    shifted = cohort["sodium"] + rng.normal(0, 3, site_count).round()[site]
    objective = create_objective(cohort.assign(sodium=shifted, ward=[f"W{n}" for n in site]))
    assert objective.dataset.summary.group_count == ROW_COUNT
    assert "ward" in objective.dataset.features


def test_derived_column_is_not_a_patient_column(create_objective, cohort):
    table = cohort.assign(born=2020 - cohort["years"], decade=cohort["years"] // 10)
    assert create_objective(table).dataset.summary.group_count == ROW_COUNT


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [
        ("Split", "TRAIN", "Test"),
        ("cohort", "training", "holdout"),
        ("is_test", 0, 1),
        ("phase", "dev", "test"),
        ("arm", "Training set", "External validation set"),
    ],
)
def test_a_given_test_split_is_kept(create_objective, cohort, name, train, test):
    objective = create_objective(cohort.assign(**{name: [train] * 170 + [test] * 70}))
    assert objective.test_indices.tolist() == list(range(170, ROW_COUNT))
    assert name.lower() not in objective.dataset.features


def test_training_rows_of_test_patients_are_dropped(create_objective, cohort):
    objective = create_objective(
        cohort.assign(patient_id=np.arange(240) // 4, set=["train"] * 170 + ["test"] * 70)
    )
    assert (len(objective.development_indices), len(objective.test_indices)) == (168, 70)


def test_undersized_validation_split_is_redrawn(create_objective, cohort):
    assert (
        len(create_objective(cohort.assign(set=["train"] * 236 + ["val"] * 4)).test_indices) == 48
    )


def test_invalid_split_column_raises_input_error(create_objective, cohort):
    with pytest.raises(InputError, match="the split '0' is not train"):
        create_objective(cohort.assign(split=np.arange(ROW_COUNT) % 2))


@pytest.mark.parametrize(
    "build_column",
    [
        lambda event, rng: np.where(event, rng.choice(["stroke", "sepsis"], ROW_COUNT), ""),
        lambda event, rng: np.where(event & (rng.random(ROW_COUNT) < 0.6), 3.5, np.nan),
        lambda event, rng: event * (rng.random(ROW_COUNT) < 0.8) * rng.integers(1, 99, ROW_COUNT),
        lambda event, rng: np.where(event, rng.integers(1, 300, ROW_COUNT), 365),
        lambda event, rng: np.where(
            event, rng.choice([1, 3], ROW_COUNT), rng.choice([0, 2, 4], ROW_COUNT)
        ),
    ],
    ids=["filled", "partly filled", "zero otherwise", "threshold", "codes"],
)
def test_label_leakage_requires_drop_or_keep(create_objective, cohort, rng, build_column):
    table = cohort.assign(followup=build_column(cohort["target"] == 1, rng))
    with pytest.raises(InputError, match=r"«drop='followup'» .* «keep='followup'"):
        create_objective(table, missing_value=["followup=none"])
    assert "followup" in create_objective(table, keep=["Followup"]).dataset.features
    assert "followup" not in create_objective(table, drop=["followup"]).dataset.features


@pytest.mark.parametrize(
    "pair",
    [
        "survived/died",
        "notckd/ckd",
        "nein/ja",
        "-/+",
        "-1/1",
        "healthy/unhealthy",
        "normal/abnormal",
        "Alive/Dead",
        "no-recurrence-events/recurrence-events",
        "tested_negative/tested_positive",
        "ER-/ER+",
        "F/T",
        "tumor_free/tumor",
        "survived/not_survived",
        "normal/covid",
        "non/oui",
        "survivors/non-survivors",
    ],
)
def test_positive_class_is_inferred_from_class_names(pair):
    expected = pair.split("/")
    assert order_classes(set(expected), None) == expected


@pytest.mark.parametrize(
    "pair",
    ["a/b", "1/2", "B/M", "f/m", "stable/unstable", "type_t/type_x", "luminal/triple negative"],
)
def test_ambiguous_class_names_require_positive(pair):
    first, second = pair.split("/")
    with pytest.raises(InputError, match="«positive"):
        order_classes({first, second}, None)
    assert order_classes({first, second}, first) == [second, first]


def test_multiclass_target_requires_positive(create_objective, cohort):
    table = cohort.assign(target=np.arange(ROW_COUNT) % 3)
    with pytest.raises(InputError, match="3 classes"):
        create_objective(table)
    assert create_objective(table, positive="1|2").dataset.summary.positive_class == "target=1|2"


@pytest.mark.parametrize(
    "grades", [["-", "+", "++"], ["1", "2", "3a", "3b", "4"], ["1", "2", "4", "4s"]]
)
def test_grades_are_categories(create_objective, cohort, grades):
    objective = create_objective(cohort.assign(grade=np.resize(grades, ROW_COUNT)))
    assert objective.dataset.schema.to_json()["text_values"]["grade"] == sorted(grades)


def test_quoted_thousands_separators_are_parsed(create_objective, cohort, rng):
    counts = rng.integers(20_000, 900_000, ROW_COUNT)
    table = cohort.drop(columns="height").assign(platelets=[f"{n:,}" for n in counts])
    assert create_objective(table).dataset.features["platelets"].tolist() == counts.tolist()


def test_decimal_point_among_decimal_commas_raises_input_error(tmp_path, cohort):
    table = cohort.assign(gravity=np.resize(["1.010", "1.020"], ROW_COUNT))
    table.to_csv(tmp_path / "urine.csv", sep=";", decimal=",", index=False)
    with pytest.raises(InputError, match=r"'1\.010' may have a decimal mark"):
        HeartObjective(data=tmp_path / "urine.csv")


def test_a_row_of_units_is_not_the_header(create_objective, cohort):
    units = pd.DataFrame([["years", "y/n", "cm", "mmol/l", "mg/dl", "0/1"]], columns=list(cohort))
    assert (
        create_objective(pd.concat([units, cohort])).dataset.summary.fingerprint
        == create_objective(cohort).dataset.summary.fingerprint
    )


def test_full_width_title_row_is_not_header(create_objective, cohort):
    titled = create_objective(cohort, preamble="Registry,Ward B,2021,export,final,v2\n")
    assert (
        titled.dataset.summary.fingerprint == create_objective(cohort).dataset.summary.fingerprint
    )


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["XFD1048576", "A1048576"])
def test_whitespace_cell_does_not_enlarge_workbook(tmp_path, cohort, cell):
    cohort.to_excel(tmp_path / "book.xlsx", index=False)
    workbook = openpyxl.load_workbook(tmp_path / "book.xlsx")
    workbook.active[cell] = " "
    workbook.save(tmp_path / "book.xlsx")
    sheet = read_sheet(tmp_path / "book.xlsx")
    assert (len(sheet), sheet.columns) == (ROW_COUNT, list(cohort))


def test_table_over_column_limit_is_rejected(tmp_path):
    (tmp_path / "wide.csv").write_text(3 * ("1," * 25_000 + "1\n"))
    with pytest.raises(InputError, match="25,000 columns"):
        read_sheet(tmp_path / "wide.csv")
