"""Names and numbers as the tables show them."""

import pandas as pd

DATA_NAMES = {
    "office31": "Office-31",
    **{name: f"`{name}`" for name in ("aerial", "plants", "blood", "traffic_signs", "produce")},
    "breast_ultrasound": "`breast_ultrasound`",
    "digits": "digits",
}


def format_numbers(table: pd.DataFrame, digits: int = 1) -> pd.DataFrame:
    return table.map(lambda x: f"{x:.{digits}f}" if isinstance(x, float) else x, na_action="ignore")
