import re
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from exploregym.preferences import Study
from exploregym.preferences.tables import text_embedding

PROMPTS = ["A puppy barks loudly", "The dog is making noise", "Quarterly tax returns", "File your income forms"]


def test_reduction_preserves_distances_of_low_rank_vectors():
    vectors = np.random.default_rng(0).normal(size=(6, 40))
    assert pdist(text_embedding.reduce_dimensions(vectors, 8)) == pytest.approx(pdist(vectors))


@pytest.mark.parametrize("texts", [["same words"] * 50, ["", ""], ["a", "b"]])
def test_degenerate_texts_give_finite_features(texts):
    assert np.isfinite(text_embedding.reduce_dimensions(text_embedding.compute_tfidf(texts), 4)).all()


def test_missing_extra_is_named():
    script = (
        "import sys; sys.modules['sentence_transformers'] = None\n"
        f"from {text_embedding.__name__} import embed_texts; embed_texts(['a'], 'any')"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert re.search(r"ValueError: .*'text' extra.*'tfidf'", process.stderr)


def test_sentence_model_groups_by_meaning_and_reopening_does_not_import_torch():
    pytest.importorskip("sentence_transformers")
    study = Study.create("s.study", PROMPTS[:3], columns={"name": "text"})
    study.add_items(PROMPTS[3:])
    distances = np.linalg.norm(study.features[:, None] - study.features, axis=2)
    assert distances.argsort(axis=1)[:, 1].tolist() == [1, 0, 3, 2]

    script = "import sys, exploregym.preferences as p; print(p.Study.open('s.study').ask(), 'torch' in sys.modules)"
    reopened = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert reopened.stdout.splitlines()[-1] == f"{study.ask()} False"
