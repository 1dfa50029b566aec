"""The conventions of the UCI heart-disease tables, and of the many copies of them."""

from dataclasses import replace
from pathlib import Path

from evohpo.objectives.readers.sheets import Sheet, TableSource, read_sheet
from evohpo.objectives.readers.table_dataset import Conventions, TableOptions
from evohpo.objectives.readers.target import TargetEncoding
from evohpo.objectives.readers.target_inference import LAST_COLUMN_NAMES, TARGET_NAMES
from evohpo.objectives.readers.text import normalize_column_name, normalize_values

CLEVELAND = Path(__file__).with_name("cleveland.csv")
COLUMNS = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num"
# These categories are written as numbers.
CODE_COLUMNS = ("cp", "restecg", "slope", "thal")
OUTCOME_NAMES = {"num", "ahd", *TARGET_NAMES, *LAST_COLUMN_NAMES}
# The outcome's grades other than 0, each of which means disease.
DISEASE_GRADES = {"1", "2", "3", "4"}


class UciConventions(Conventions):
    """They apply only to a table that has UCI's own columns."""

    def read_sheet(self, source: TableSource) -> Sheet:
        """UCI's files have no header, and are recognised by their shape."""
        sheet, names = read_sheet(source), COLUMNS.split()
        if sheet.columns == [f"column_{number}" for number in range(1, len(names) + 1)]:
            sex, chest_pain = (set(sheet.get_column(f"column_{n}").dropna().str[0]) for n in (2, 3))
            if sex <= set("01") and chest_pain <= set("1234"):
                sheet.arrays = dict(zip(names, sheet.arrays.values(), strict=True))
        return sheet

    def complete_options(self, sheet: Sheet, options: TableOptions) -> TableOptions:
        if not _is_uci(sheet):
            return options
        dropped = set(map(normalize_column_name, options.drop))
        outcomes = [name for name in sheet.columns if name in OUTCOME_NAMES - dropped]
        target = options.target or (outcomes[0] if len(outcomes) == 1 else None)
        options = replace(options, target=target, codes=CODE_COLUMNS)
        column = normalize_column_name(target or "")
        if column in outcomes and options.positive is None and options.task in (None, "binary"):
            values = set(normalize_values(sheet.get_column(column)).dropna())
            if len(values) > 2 and values - DISEASE_GRADES == {"0"}:
                return replace(options, positive="|".join(sorted(values & DISEASE_GRADES)))
        return options

    def complete_target(self, sheet: Sheet, target: TargetEncoding) -> TargetEncoding:
        """A grade that the training data lacked still means disease."""
        classes = target.class_values
        is_graded = len(classes) == 2 and classes[0] == ["0"] and set(classes[1]) <= DISEASE_GRADES
        if _is_uci(sheet) and is_graded:
            return replace(target, class_values=[["0"], sorted(DISEASE_GRADES)])
        return target


def _is_uci(sheet: Sheet) -> bool:
    return "oldpeak" in sheet and "thal" in sheet
