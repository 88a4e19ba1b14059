from pathlib import Path

import pytest

from tests.support.reading import read_all_runs

FULL_TABLE = (
    "note,trace_id,timestamp,agent,prompt,attempts,cost\n"
    ",t1,2026-12-14 09:30,support,Where is my order,2,0.5\n"
    ",t2,2026-12-15 10:15,billing,Cancel the jacket,3,0.25\n"
)
MINIMAL_TABLE = "prompt,retries\nWhere is my order,2\nCancel the jacket,3\n"


def read_prompts(text):
    Path("t.csv").write_text(text)
    return {run.prompt for run in read_all_runs("t.csv")} - {"Where is my order", "Cancel the jacket"}


@pytest.mark.parametrize(
    "text",
    [
        *(FULL_TABLE + f",{label},,,,9,\n" for label in ("Total", "Gesamtergebnis", "Total général", "Итого:", "合計")),
        FULL_TABLE + ",Total,,,2 requests,9,\n",
        FULL_TABLE + 'Summe,,,,,"1,263",\n',
        FULL_TABLE + ",,,billing Total,,3,0.25\n",
        FULL_TABLE + ",,,,Average,3,0.4\n",
        FULL_TABLE + ",Samtals,,,,5,0.75\n",  # a label that is not in the list
        FULL_TABLE + ",,,,,5,0.75\n",
        MINIMAL_TABLE + "Totaal,5\n",
    ],
)
def test_summary_row_is_not_a_run(text):
    assert read_prompts(text) == set()


@pytest.mark.parametrize(
    ("text", "expected_prompt"),
    [
        (FULL_TABLE + ",t3,2026-12-16 08:00,support,Total,5,0.75\n", "Total"),
        (FULL_TABLE + ",t3,,,Total,5,0.75\n", "Total"),
        (FULL_TABLE + ",,,support,Total,1,\n", "Total"),
        (FULL_TABLE + ",,,,Total cost of my order,1,\n", "Total cost of my order"),
        (FULL_TABLE + ",,,,Change my plan,5,\n", "Change my plan"),
        (FULL_TABLE + ",t3,,,,5,\n", None),
        (MINIMAL_TABLE + "Total,1\n", "Total"),
        (MINIMAL_TABLE + "Change my plan,5\n", "Change my plan"),
    ],
)
def test_request_that_resembles_a_summary_row_is_a_run(text, expected_prompt):
    assert read_prompts(text) == {expected_prompt}


def test_summary_rows_do_not_make_a_table_unreadable(caplog):
    assert read_prompts(FULL_TABLE + "".join(f",,,,{label},3,\n" for label in ("Total", "Median", "Max"))) == set()
    assert (caplog.text.count("contains totals"), caplog.text.count("unreadable")) == (3, 0)
