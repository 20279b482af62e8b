"""Low-dimensional embeddings of texts."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
lazy from scipy.fft import dct
lazy from scipy.sparse import csr_matrix, issparse
lazy from sentence_transformers import SentenceTransformer
lazy from sklearn.decomposition import PCA
lazy from sklearn.feature_extraction.text import TfidfVectorizer

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TFIDF = "tfidf"


def is_tfidf(model: str) -> bool:
    """Return whether `model` names TF-IDF rather than a sentence-transformers model."""
    return model.lower().replace("-", "") == TFIDF


def embed_texts(texts: Sequence[str], model: str) -> np.ndarray:
    """Return unit-length float32 embeddings, [text, dimension], by the sentence-transformers `model`.

    Raises:
        ValueError: if the `text` extra is not installed.
    """
    return np.asarray(_load_model(model).encode(list(texts), normalize_embeddings=True), dtype=np.float32)


def compute_tfidf(texts: Sequence[str]) -> csr_matrix | np.ndarray:
    """Return unit-length TF-IDF vectors, [text, term], of character n-grams, which need no tokeniser."""
    if not any(map(str.strip, texts)):
        return np.zeros((len(texts), 1))
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), sublinear_tf=True, max_features=20_000)
    return vectorizer.fit_transform(texts)


def reduce_dimensions(vectors: csr_matrix | np.ndarray, dimensions: int) -> np.ndarray:
    """Return the projection of `vectors` on their leading principal components, [row, dimensions]."""
    reduced = np.zeros((vectors.shape[0], dimensions))
    if issparse(vectors) and min(vectors.shape) <= dimensions + 1:
        vectors = csr_matrix(vectors).toarray()
    if abs(vectors[1:] - vectors[:-1]).sum() > 1e-6:
        component_count = min(dimensions, vectors.shape[0] - 1, vectors.shape[1])
        reduced[:, :component_count] = PCA(component_count, random_state=0).fit_transform(vectors.astype(np.float64))
    # An orthogonal transform preserves distances and equalises the columns' variances. Agents standardise each column,
    # and would otherwise give the last component the weight of the first.
    return dct(reduced, type=4, norm="ortho")


@lru_cache(maxsize=1)
def _load_model(model: str) -> SentenceTransformer:
    try:
        model_class = SentenceTransformer  # resolves the lazy import
    except ImportError as error:
        raise ValueError(
            f"text_model {model!r} needs sentence-transformers: install exploregym's 'text' extra, "
            f"or use the text model {TFIDF!r}"
        ) from error
    return model_class(model)
