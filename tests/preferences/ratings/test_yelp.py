import json

import numpy as np
import pytest

from exploregym.preferences import load_yelp
from exploregym.preferences.tables import text_embedding


def make_business(business_id, city="Philadelphia", categories="Pizza, Restaurants", review_count=500):
    return {
        "business_id": business_id,
        "name": f"Chez {business_id}",
        "city": city,
        "categories": categories,
        "review_count": review_count,
    }


def make_review(user, business_id, stars, date="2020-01-01 12:00:00", text="tasty"):
    return {"user_id": user, "business_id": business_id, "stars": stars, "text": text, "date": date}


BUSINESSES = [
    *(make_business("a"), make_business("b", city="philadelphia "), make_business("c"), make_business("unvisited")),
    *(
        make_business("far", city="Tampa"),
        make_business("small", review_count=499),
        make_business("none", categories=None),
    ),
    make_business("shop", categories="Restaurants Supplies"),
]
REVIEWS = [
    make_review("ann", "a", 5.0, "2021-05-05 10:00:00", 'says "business_id": "far"'),
    *(make_review("ann", "a", 1.0, text="stale"), make_review("ann", "b", 2.0), make_review("ann", "c", 1.0)),
    *(make_review("bob", "a", 3.0), make_review("bob", "c", 4.0)),
    *(make_review("cy", business_id, 5.0) for business_id in ("a", "a", "far", "small", "none", "shop")),
]


@pytest.fixture
def load_yelp_files(tmp_path):
    def load(reviews=REVIEWS, edit=lambda lines: lines, **options):
        (tmp_path / "yelp_academic_dataset_business.json").write_text("\n".join(map(json.dumps, BUSINESSES)))
        (tmp_path / "yelp_academic_dataset_review.json").write_text(edit("\n".join(map(json.dumps, reviews))))
        return load_yelp(tmp_path, **({"min_user_reviews": 2, "text_model": "tfidf"} | options))

    return load


@pytest.mark.parametrize("edit", [str, lambda lines: "\ufeff" + lines.replace("\n", "\r\n\r\n").replace('": ', '":')])
def test_yelp_keeps_latest_reviews_that_pass_the_filters(load_yelp_files, edit):
    ratings = load_yelp_files(edit=edit)
    assert (ratings.users.tolist(), ratings.names.tolist()) == (["ann", "bob"], ["Chez a", "Chez b", "Chez c"])
    assert ratings.rating_values.tolist() == [5, 2, 1, 3, 4]
    assert ratings.utilities("ann").tolist() == [3, -1.5, -3]
    assert ratings.features.shape == (3, 32)


def test_yelp_embeds_every_kept_review_and_no_other(load_yelp_files, monkeypatch):
    embedded = []
    monkeypatch.setattr(
        text_embedding, "embed_texts", lambda texts, model: embedded.extend(texts) or np.eye(len(texts))
    )
    load_yelp_files(text_model="any")
    assert sorted(embedded) == [REVIEWS[0]["text"], *["tasty"] * 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edit": lambda lines: lines[:-20]}, "line 12: not JSON; the file may be truncated"),
        ({"edit": lambda lines: lines + "x" * 2**20}, "line 12: longer than 1 MB"),
        ({"reviews": [make_review("ann", "a", "five")]}, "line 1: 'stars' is missing or"),
        ({"reviews": [make_review("ann", "a", float("nan"))]}, "line 1: 'stars' is nan"),
        ({"city": "Paris"}, "no 'Restaurants' in 'Paris'"),
        ({"min_user_reviews": 90}, "lower min_user_reviews"),
    ],
)
def test_invalid_yelp_file_raises(load_yelp_files, change, message):
    with pytest.raises(ValueError, match=message):
        load_yelp_files(**change)


def test_missing_yelp_files_raise(tmp_path):
    with pytest.raises(FileNotFoundError, match="unpack"):
        load_yelp(tmp_path)
