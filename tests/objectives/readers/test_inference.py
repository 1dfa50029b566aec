"""Inference deletes no row, erases no value, and raises InputError on ambiguous input."""

import numpy as np
import pandas as pd
import pytest

from evohpo import InputError, inspect_data
from evohpo.objectives.evaluation.table_splits import split_table
from evohpo.objectives.readers.missing_values import find_suspected_codes
from evohpo.objectives.readers.sheets import read_sheet
from evohpo.objectives.readers.table_dataset import load_table

SIZE = 400


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def cohort(rng):
    table = pd.DataFrame(
        {
            "age": rng.integers(30, 90, SIZE),
            "sex": rng.choice(["F", "M"], SIZE),
            "sbp": rng.normal(130, 15, SIZE).round(),
            "creat": rng.lognormal(0, 0.3, SIZE).round(3),
        }
    )
    return table.assign(target=(table["age"] + rng.normal(0, 25, SIZE) > 75).astype(int))


def get_input(table, name):
    return next(entry for entry in table.schema.inputs if entry.name == name)


def test_equal_rows_of_sparse_table_are_retained(rng):
    flags = pd.DataFrame(rng.random((3000, 25)) < 0.01).astype(int).add_prefix("flag_")
    frame = flags.assign(sex=rng.integers(2, size=3000), target=(rng.random(3000) < 0.09) * 1)
    table = load_table(frame)
    assert table.summary.class_counts == {
        "target=0": 3000 - frame["target"].sum(),
        "target=1": frame["target"].sum(),
    }
    # The commonest row is not one group, which would fill a split by itself.
    assert len(split_table(table, 0).test) == pytest.approx(600, abs=30)


@pytest.mark.parametrize("has_row_ids", [False, True])
def test_duplicate_rows_do_not_span_splits(cohort, has_row_ids):
    frame = pd.concat([cohort] * 3).sample(frac=1, random_state=0)
    table = load_table(frame.assign(id=range(3 * SIZE)) if has_row_ids else frame)
    splits = split_table(table, 0)
    parts = [splits.test, *(held_out for _, held_out in splits.folds)]
    assert sum(map(len, parts)) == table.summary.rows == 3 * SIZE
    assert sum(len(set(frame.index[rows])) for rows in parts) == SIZE


@pytest.mark.parametrize(
    ("draw_values", "codes", "is_suspected"),
    [
        (lambda rng: rng.normal(240, 45, 300).round(), [0], True),
        (lambda rng: rng.normal(240, 45, 300).round(), [-9, 999], True),
        (lambda rng: rng.normal(27, 4, 300).round(1), [99.9], True),
        (lambda rng: rng.lognormal(3, 1, 300).round(), [-9, -8], True),
        (lambda rng: rng.integers(4, size=300), [-9], True),
        (lambda rng: rng.integers(1, 3, 300), [7, 9], True),
        (lambda rng: rng.integers(21, 60, 300), [100], True),
        (lambda rng: rng.poisson(6, 300), [0], False),
        (lambda rng: rng.integers(2, size=300), [-1], False),
        (lambda rng: rng.integers(40, 99, 300), [99], False),
    ],
)
def test_suspected_codes_are_found_and_keep_their_values(rng, draw_values, codes, is_suspected):
    values = np.append(draw_values(rng), np.repeat(codes, 30))
    assert find_suspected_codes(values) == (codes if is_suspected else [])
    table = load_table(pd.DataFrame({"x": values, "target": rng.integers(2, size=len(values))}))
    assert table.features["x"].tolist() == values.tolist()


def test_only_a_declared_code_is_missing(cohort):
    frame = cohort.assign(sbp=cohort["sbp"].mask(cohort.index < 30, 0))
    assert "sbp of 0" in " ".join(load_table(frame).summary.notes)
    assert load_table(frame, missing_value=["SBP=0.0"]).features["sbp"].isna().sum() == 30
    assert get_input(load_table(frame, missing_value=["sbp=none"]), "sbp").suspected_codes == []


def test_column_roles_are_inferred_from_contents_not_names(cohort, rng):
    words = ["pain", "mild", "stable", "reports", "no", "fever", "since", "monday", "left", "arm"]
    frame = cohort.assign(
        age_at_index_date=rng.integers(20, 90, SIZE),
        vaccines_up_to_date=rng.choice(["yes", "no"], SIZE),
        admission_type_id=rng.integers(1, 5, SIZE),
        index=rng.normal(size=SIZE),
        encounter_id=rng.permutation(90_000)[:SIZE],
        seen=pd.date_range("2020-01-01", periods=SIZE).strftime("%d.%m.%Y"),
        remark=[" ".join(rng.choice(words, 6)) if n % 3 else "none" for n in range(SIZE)],
        patient_id=range(SIZE),
        split=np.resize(["train"] * 4 + ["test"], SIZE),
    )
    summary = inspect_data("table", data=frame)
    assert summary.roles == {
        **dict.fromkeys(["age", "sbp", "creat", "age_at_index_date", "index"], "numeric"),
        **dict.fromkeys(["sex", "vaccines_up_to_date", "admission_type_id"], "categorical"),
        **dict.fromkeys(["encounter_id", "seen", "remark"], "excluded"),
        **{"target": "target", "patient_id": "group", "split": "split"},
    }
    assert "remark (free text)" in " ".join(summary.notes)


def test_dropped_column_is_never_used_as_patient_column(cohort, rng):
    months = rng.integers(1, 180, SIZE)
    frame = cohort.assign(os_months=months, pfs_months=months)
    table = load_table(frame, drop=["os_months", "pfs_months"])
    assert (table.schema.patient_column, table.summary.group_count) == (None, SIZE)
    visits = cohort.assign(patient_id=np.arange(SIZE) // 4)
    with pytest.raises(InputError, match=r"«group='patient_id'» .* «group='none'"):
        load_table(visits, drop=["patient_id"])
    assert load_table(visits, drop=["patient_id"], group="none").summary.group_count == SIZE


def test_num_is_heart_disease_only_in_a_uci_table(cohort):
    frame = cohort.drop(columns="target").assign(num=np.arange(SIZE) % 5)
    with pytest.raises(InputError, match="«target"):
        inspect_data("table", data=frame)
    with pytest.raises(InputError, match="«task='multiclass'"):
        inspect_data("table", data=frame, target="num")


@pytest.mark.parametrize(
    ("codes", "options"),
    [
        (["038.9", "250.00", "250.0", "486"], {}),
        ([401, 250, 486, 584], {"categorical": ["Code"]}),
        (pd.Categorical([401, 250, 486, 584]), {}),
        ([*map(str, range(400, 420)), "V45.81", "E849"], {}),
    ],
    ids=["leading zero", "option", "dtype", "letters"],
)
def test_numeric_codes_are_categories(cohort, codes, options):
    frame = cohort.assign(code=pd.Series(codes).take(np.arange(SIZE) % len(codes)).array)
    table = load_table(frame, **options)
    assert table.summary.roles["code"] == "categorical"
    assert table.features["code"].nunique() == len(codes)


def test_category_matches_another_spelling_of_its_number(cohort):
    frame = cohort.assign(code=np.resize(["038.9", "486", "7"], SIZE))
    table = load_table(frame)
    resaved = read_sheet(frame.assign(code=frame["code"].astype(float)))
    assert table.schema.read_features(resaved)[0].equals(table.features)


def test_low_cardinality_integers_are_numeric_with_levels(cohort, rng):
    entry = get_input(load_table(cohort.assign(race=rng.integers(1, 5, SIZE))), "race")
    assert (entry.kind, entry.levels) == ("number", [1, 2, 3, 4])


def test_rare_categories_are_pooled(rng):
    codes = [f"I{n:04}" for n in [*range(2100), *rng.integers(10, size=3000)]]
    frame = pd.DataFrame(
        {"icd": codes, "x": rng.normal(size=5100), "target": rng.integers(2, size=5100)}
    )
    table = load_table(frame)
    assert get_input(table, "icd").categories == [f"i{n:04}" for n in range(10)]
    features, _ = table.schema.read_features(read_sheet(frame[:2].assign(icd=["I0003", "Z99"])))
    assert features["icd"].tolist() == [3, 10]


def test_bounds_and_pairs_are_numbers(cohort, rng):
    frame = cohort.assign(
        crp=["<0.01", "> 60", *rng.uniform(1, 50, SIZE - 2).round(2)],
        age=["90+", *cohort["age"][1:]],
        bp=[f"{120 + n % 40}/{80 - n % 17}" for n in range(SIZE)],
        size=np.resize(["<=20", "20-50", ">50"], SIZE),
    )
    table = load_table(frame)
    names = ["crp", "crp (bound)", "age", "age (bound)", "bp (first)", "bp (second)"]
    assert table.features[names][:2].to_numpy().tolist() == [
        [0.01, -1, 90, 1, 120, 80],
        [60, 1, cohort["age"][1], 0, 121, 79],
    ]
    assert table.summary.roles["size"] == "categorical"
    assert table.schema.read_features(read_sheet(frame))[0].equals(table.features)


@pytest.mark.parametrize("separator", ["|", "; ", ", ", " and "])
def test_positive_label_matches_within_multi_label_cells(cohort, separator):
    values = ["No Finding", "Effusion", "Mass", f"Effusion{separator}Mass", "Pleural Effusion"]
    frame = cohort.assign(target=np.resize(values, SIZE))
    table = load_table(frame, positive="effusion")
    assert table.labels[:5].tolist() == [0, 1, 0, 1, 0]
    new = read_sheet(frame[:2].assign(target=[f"Nodule{separator}Effusion", "Nodule"]))
    assert table.schema.target.encode_labels(new, "target").tolist() == [1, 0]


def draw_follow_up(rng):
    event_times, censoring_times = rng.exponential(900, SIZE), rng.uniform(700, 1500, SIZE)
    return np.minimum(event_times, censoring_times).round() + 1, 1 * (event_times < censoring_times)


@pytest.mark.parametrize(
    "name", ["followup_days", "futime", "OS (months)", "t2death", "days", "beobachtung"]
)
def test_follow_up_time_column_raises_input_error(cohort, rng, name):
    times, events = draw_follow_up(rng)
    frame = cohort.assign(**{name: times, "target": events})
    with pytest.raises(InputError, match="follow-up time"):
        load_table(frame)
    assert len(load_table(frame, keep=[name]).schema.inputs) == 5


def test_duration_known_at_baseline_is_accepted(cohort, rng):
    frame = cohort.assign(
        smoking_years=rng.integers(0, 30, SIZE) + 10 * cohort["target"],
        protime=rng.normal(11, 1, SIZE).round(1) - cohort["target"],
        heart_failure_years=rng.integers(0, 30, SIZE),
        diagtime=rng.exponential(9, SIZE).round() + 1,
    )
    assert len(load_table(frame).schema.inputs) == 8
    frame["hiv_status"] = frame.pop("target")
    assert load_table(frame, target="smoking_years").summary.task == "regression"


def test_censored_target_raises_input_error(cohort, rng):
    times, events = draw_follow_up(rng)
    frame = cohort.drop(columns="target").assign(time=times, status=events)
    with pytest.raises(InputError, match=r"censored.*«keep='time'"):
        load_table(frame, target="time")
    assert load_table(frame, target="time", keep=["time"]).summary.task == "regression"


def test_level_that_leaks_positive_class_raises_input_error(cohort, rng):
    destinations = rng.choice(["Home", "Hospice", "SNF"], SIZE)
    is_expired = (cohort["target"] == 1) & (rng.random(SIZE) < 0.3)
    with pytest.raises(InputError, match="discharge_to=expired"):
        load_table(cohort.assign(discharge_to=np.where(is_expired, "Expired", destinations)))


@pytest.mark.parametrize("spread", [0, 3])
def test_column_that_leaks_one_of_three_classes_raises_input_error(cohort, rng, spread):
    results = rng.choice(["negative", "positive", "invalid"], SIZE, p=[0.6, 0.3, 0.1])
    cycles = np.where(
        results == "positive", rng.uniform(14, 38, SIZE), 45 + spread * rng.random(SIZE)
    )
    with pytest.raises(InputError, match="target=positive can be read from 'ct'"):
        load_table(cohort.assign(ct=cycles.round(1), target=results))


def test_iris_loads_without_input_error():
    from sklearn.datasets import load_iris

    assert load_table(load_iris(as_frame=True).frame, task="multiclass").summary.rows == 150


def test_all_ambiguities_are_reported_in_one_error_with_options(cohort, rng):
    times, events = draw_follow_up(rng)
    frame = cohort.assign(
        **{"follow-up (d)": times, "target": np.where(events, "B", "A")},
        cause=np.where(events, "stroke", ""),
        creat=["not done", *cohort["creat"][1:]],
    )
    with pytest.raises(InputError, match="4 questions") as raised:
        inspect_data("table", data=frame)
    for option in ["«positive", "«drop='follow_up_(d)'", "«drop='cause'", "'creat=not done'"]:
        assert option in str(raised.value)
    answers = {"drop": ["follow_up_(d)", "cause"], "missing_value": ["creat=not done"]}
    assert inspect_data("table", data=frame, positive="B", **answers).rows == SIZE


def test_new_zero_in_a_checkbox_column_is_not_read_as_one(cohort):
    frame = cohort.assign(hypertension=np.resize([1, np.nan], SIZE))
    with pytest.raises(InputError, match="coded otherwise"):
        load_table(frame).schema.read_features(read_sheet(frame.fillna(0)))


def test_long_distinct_integers_are_ids(cohort, rng):
    frame = cohort.assign(
        nhs=rng.integers(4 * 10**9, 7 * 10**9, SIZE), chart_no=rng.permutation(9999)[:SIZE]
    )
    assert list(load_table(frame).features) == ["age", "sex", "sbp", "creat"]


def test_genotypes_keep_their_case(cohort, rng):
    table = load_table(cohort.assign(genotype=rng.choice(["AA", "Aa", "aa"], SIZE)))
    assert table.features["genotype"].nunique() == 3


def test_new_data_in_another_unit_is_rejected(cohort):
    schema = load_table(cohort.assign(weight=cohort["age"].astype(str) + " kg")).schema
    with pytest.raises(InputError, match="is in lb, but the model's is in kg"):
        schema.read_features(read_sheet(cohort.assign(weight="86 lb")))


def test_keep_reads_words_among_numbers_as_categories(cohort):
    frame = cohort.assign(creat=["ND", "<LOD", *cohort["creat"][2:]])
    with pytest.raises(InputError, match="«keep='creat'» if such words are results"):
        load_table(frame)
    table = load_table(frame, keep=["creat"])
    expected = [[np.nan, 1], [np.nan, 0], [cohort["creat"][2], np.nan]]
    np.testing.assert_equal(table.features[["creat", "creat (word)"]][:3].to_numpy(), expected)
    assert table.schema.read_features(read_sheet(frame))[0].equals(table.features)


def test_multiple_yes_no_spellings_require_positive(cohort):
    with pytest.raises(InputError, match=r"«positive='y\|yes'"):
        load_table(cohort.assign(target=np.resize(["Yes", "Y", "No", "N"], SIZE)))
