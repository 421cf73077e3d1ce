import zlib

import pandas as pd
import pytest

from common_jax.data.cohorts.sources import frame_texts, read_cohort, read_records
from common_jax.errors import InputError

HEADER = (
    "Group;Sex;Age;Arrival mode;Injury;Chief_complain;Mental;NRS_pain;SBP;DBP;HR;RR;BT;Saturation;"
    "KTAS_RN;KTAS_expert\n"
)


def write_visits(folder, last_level=5):
    rows = [
        f"{n % 2 + 1};2;{n};3;1;şok?;1;#BOŞ!;??;80.;72;18;36,5;;4;{n % 5 + 1}" for n in range(99)
    ]
    rows.append(f"1;1;99;3;1;?? ???;1;7;120;80;72;18;37.2;98;4;{last_level}")
    (folder / "data.csv").write_text(HEADER + "\n".join(rows), encoding="cp1254")
    return folder


def test_visits_have_numbers_for_decimal_commas_and_nothing_for_missing_marks(tmp_path):
    cohort = read_cohort("ktas", write_visits(tmp_path))
    assert "|".join(cohort.texts.iloc[4]) == "2|4|3|1|şok?|1|||80|72|18|36.5|"
    assert "|".join(cohort.texts.iloc[-1]) == "1|99|3|1||1|7|120|80|72|18|37.2|98"
    assert cohort.labels[:5].tolist() == [1, 1, 1, 0, 0]
    assert cohort.subgroups["hospital"][:2].tolist() == ["1", "2"]
    tested = [str(n) for n in range(1, 101) if zlib.crc32(str(n).encode()) % 10 > 7]
    assert cohort.part("test").ids.tolist() == tested


def test_a_file_and_a_frame_to_score_read_as_in_training(tmp_path):
    texts = read_cohort("ktas", write_visits(tmp_path)).texts
    frame = pd.read_csv(tmp_path / "data.csv", sep=";", encoding="cp1254")
    frame.to_csv(tmp_path / "own.csv", index=False)
    pd.testing.assert_frame_equal(frame_texts("ktas", frame, list(texts)), texts)
    for path in (tmp_path, tmp_path / "own.csv"):
        pd.testing.assert_frame_equal(read_records("ktas", path, list(texts)).texts, texts)


def test_a_level_off_the_scale_names_its_line(tmp_path):
    with pytest.raises(InputError, match="line 101: 'KTAS_expert' is '6'"):
        read_cohort("ktas", write_visits(tmp_path, last_level=6))


def test_the_real_visits_have_their_known_counts(real_data):
    cohort = read_cohort("ktas", real_data / "ktas")
    assert [len(cohort.part(name)) for name in ("train", "validation", "test")] == [875, 109, 283]
    assert cohort.subgroups["hospital"].value_counts().to_dict() == {"1": 688, "2": 579}
    assert round(cohort.labels.mean(), 2) == 0.58
    numbers = cohort.texts.drop(columns="Chief_complain").stack()
    assert numbers.str.fullmatch(r"([0-9]+(\.[0-9]+)?)?").all()
    assert cohort.texts["NRS_pain"].eq("").sum() == 556


def test_the_real_file_reads_as_a_plain_table_whose_odd_cells_are_named(real_data):
    known, path = read_cohort("ktas", real_data / "ktas"), real_data / "ktas" / "data.csv"
    roles = {"label": "KTAS_expert", "positive": "1,2,3", "components": list(known.texts)}
    plain = read_cohort("table", path, **roles)
    assert plain.labels.tolist() == known.labels.tolist()
    warnings = "\n".join(plain.warnings)
    assert "'NRS_pain' holds a spreadsheet's error in 556 of 1,267 cells" in warnings
    assert warnings.count("'??'") == 6
