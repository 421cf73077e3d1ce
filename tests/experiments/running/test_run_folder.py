import pytest

from common_jax.errors import InputError
from experiments.configs.defaults import thcm_config
from experiments.running.run_folder import AlreadyFinished, claim_folder


def test_a_file_of_keywords_counts_by_its_content_and_not_its_place(tmp_path):
    def claim(name, words):
        config = thcm_config("table", "admissions.csv")
        config.keywords = str(tmp_path / name)
        (tmp_path / name).write_text(words)
        claim_folder(tmp_path / "run", config, "fingerprint")

    claim("keywords.txt", "fever")
    (tmp_path / "run/metrics.json").write_text("{}")
    with pytest.raises(AlreadyFinished):
        claim("moved.txt", "fever")
    with pytest.raises(InputError, match="another keywords"):
        claim("keywords.txt", "cough")
