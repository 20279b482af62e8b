import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

from exploregym.preferences import Ratings, load_ratings
from exploregym.preferences.ratings.factorization import fit_factors

FILMS = (
    "movieId,title,genres\n01,Star Raid,Space|Action\n2,Star Raid II,Space|Action\n3,Quiet Love,Romance\n4,Rare,Noir\n"
)
STARS = "userId,movieId,rating\n1,01,1\n1,01,5\n1,2,4.5\n1,3,1\n2,01,2\n2,3,4\n3,2,3\n3,4,3\n"


@pytest.fixture
def load_films(tmp_path):
    def load(stars=STARS, films=FILMS, **options):
        options = {"min_item_ratings": 2, "min_user_ratings": 2, "text_model": "tfidf"} | options
        (tmp_path / "ratings.csv").write_text(stars)
        (tmp_path / "films.csv").write_text(films)
        return load_ratings(tmp_path / "ratings.csv", tmp_path / "films.csv", **options)

    return load


def test_factors_predict_held_out_entries_of_low_rank_matrix():
    rng = np.random.default_rng(0)
    true_ratings = 50 + 10 * rng.normal(size=(150, 2)) @ rng.normal(size=(2, 200)) + 5 * rng.normal(size=200)
    is_observed = rng.random(true_ratings.shape) < 0.6
    user_factors, item_factors = fit_factors(
        *np.nonzero(is_observed), true_ratings[is_observed], factor_count=30, seed=0
    )
    item_means = np.nanmean(np.where(is_observed, true_ratings, np.nan), axis=0)
    assert (user_factors @ item_factors.T - true_ratings)[~is_observed].std() < 0.25 * (item_means - true_ratings)[
        ~is_observed
    ].std()


def test_filters_scaling_and_features(load_films):
    ratings = load_films()
    assert (ratings.users.tolist(), ratings.items.tolist()) == (["1", "2"], ["01", "2", "3"])
    assert ratings.names.tolist() == ["Star Raid", "Star Raid II", "Quiet Love"]
    assert ratings.utilities(1).tolist() == [3, 2.25, -3]
    assert ratings.completed("2")[[0, 2]].tolist() == [2, 4]
    assert 1 < ratings.completed("2")[1] < 5
    assert ratings.features.shape == (3, 32)
    assert ratings.features[0] @ ratings.features[1] > ratings.features[0] @ ratings.features[2]
    with pytest.raises(ValueError, match="unknown user 3"):
        ratings.env(3)


def test_env_has_user_utilities(load_films):
    ratings = load_films()
    env = ratings.env("1", horizon=10).unwrapped
    check_env(env, skip_render_check=True)
    assert np.array_equal(env.utilities, ratings.utilities("1"))
    assert np.array_equal(env.features, ratings.features)
    assert {ratings.env(seed=seed).unwrapped.utilities[0] > 0 for seed in range(12)} == {True, False}


def test_file_format_does_not_change_utilities(load_films):
    european = "Film club\n\n" + STARS.replace(",", ";").replace(".", ",").replace("userId", "User ID")
    assert np.array_equal(load_films(european).utilities(2), load_films().utilities(2))


def test_constant_column_does_not_change_features(load_films):
    padded = load_films(films=FILMS.replace("\n", ",checked\n").replace("genres,checked", "genres,remarks"))
    assert np.array_equal(padded.features, load_films().features)
    assert load_films(films=FILMS.replace("Quiet Love", "")).names[2] == "3"


@pytest.mark.parametrize(("one", "other"), [("ann", "ANN"), ("ann", "ann."), ("7", "7.0")])
def test_similar_ids_warn(load_films, one, other):
    stars = STARS.replace("\n1,", f"\n{one},").replace("\n2,", f"\n{other},")
    with pytest.warns(UserWarning, match=f"row 6, column 'userId': '{other}' and '{one}' are read as two users"):
        assert set(load_films(stars).users) == {one, other}


@pytest.mark.parametrize("reviews", [{}, {"review": ""}])
def test_ratings_without_texts_raise(reviews):
    with pytest.raises(ValueError, match="no texts"):
        load_ratings(pd.DataFrame({"user": 1, "item": [1, 2], "rating": [3, 4]} | reviews), text_model="tfidf")


def test_reviews_in_the_ratings_table_are_the_texts():
    frame = pd.DataFrame({"who": ["x", "x", "y"], "dish": list("aba"), "stars": 3, "review": ["hot", "cold", "spicy"]})
    ratings = load_ratings(frame, user="who", item="dish", text_model="tfidf")
    assert ratings.features[0] == pytest.approx(-ratings.features[1])
    assert ratings.utilities("y").tolist() == [0, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stars": STARS.replace("4.5", "good")}, "row 4, column 'rating': 'good' is not a number"),
        ({"stars": STARS.replace("2,3,4", ",3,4")}, "row 7, column 'userId': the rating has no user"),
        ({"stars": STARS.replace("userId", "who")}, "no user column"),
        ({"films": FILMS.replace("\n3,", "\n5,")}, "row 5, column 'movieId': '3' is not in"),
        ({"films": FILMS + "2,Again,Noir\n"}, "row 6, column 'movieId': '2' is listed twice"),
        ({"min_user_ratings": 9}, "fewer than two items"),
    ],
)
def test_invalid_table_raises(load_films, change, message):
    with pytest.raises(ValueError, match=message):
        load_films(**change)


def test_save_and_load(load_films):
    ratings = load_films()
    ratings.save("films.npz")
    assert np.array_equal(Ratings.load("films.npz").utilities(2), ratings.utilities(2))
    with pytest.raises(FileExistsError):
        ratings.save("films.npz")
    np.savez("newer.npz", ratings_format=2)
    Path("truncated.npz").write_bytes(Path("films.npz").read_bytes()[:-99])
    for path, message in (("newer.npz", "upgrade exploregym"), ("truncated.npz", "cannot read")):
        with pytest.raises(ValueError, match=message):
            Ratings.load(path)


def test_unknown_item_error_names_both_tables(tmp_path):
    (stars := tmp_path / "stars.csv").write_text(STARS)
    (films := tmp_path / "films.csv").write_text(FILMS.replace("01", "1"))
    with pytest.raises(
        ValueError, match=r"stars\.csv, row 3.*'01' is not in the column 'movieId' of the table of items"
    ):
        load_ratings(stars, pd.read_csv(films))
    with pytest.raises(ValueError, match=r"^the table of ratings, row 2.* of .*films\.csv; add"):
        load_ratings(pd.read_csv(stars, dtype=str), films)


def test_constant_ratings_give_zero_utilities(load_films):
    ratings = load_films(min_item_ratings=1)
    assert np.ptp(ratings.completed(3)) > 0
    assert ratings.utilities(3).tolist() == [0, 0, 0, 0]
    assert np.ptp(ratings.utilities(2)) == 6
    with pytest.warns(UserWarning, match="user 3's ratings are all the same"):
        env = ratings.env(3)
    assert not env.unwrapped.utilities.any()


def test_total_rows_are_not_ratings_or_items(load_films):
    ratings = load_films(STARS + "Total,,23.5\n", FILMS + "Source: a film club\n", min_user_ratings=1)
    assert ratings.users.tolist() == ["1", "2", "3"]
    assert np.array_equal(ratings.features, load_films().features)


def test_v1_file_loads_and_is_reproduced(tmp_path):
    """Commit 30bba5a saved `ratings.npz` and recorded `expected.json`, with the call to `load_ratings` below."""
    directory = Path(__file__).parents[2] / "fixtures" / "v1" / "ratings"
    expected = json.loads((directory / "expected.json").read_text())
    tables = directory / "ratings.csv", directory / "movies.csv"
    rebuilt = load_ratings(*tables, text_model="tfidf", dimensions=4, factors=2)
    for ratings in (Ratings.load(directory / "ratings.npz"), rebuilt):
        for attribute in ("users", "items", "names"):
            assert getattr(ratings, attribute).tolist() == expected[attribute]
        np.testing.assert_allclose(ratings.features, expected["features"], atol=1e-9)
        for user in expected["users"]:
            assert ratings.completed(user) == pytest.approx(expected["completed"][user])
            assert ratings.utilities(user) == pytest.approx(expected["utilities"][user])

    rebuilt.save(tmp_path / "ratings.npz")
    with np.load(directory / "ratings.npz") as stored, np.load(tmp_path / "ratings.npz") as saved:
        assert {key: (saved[key].dtype, saved[key].shape) for key in saved} == {
            key: (stored[key].dtype, stored[key].shape) for key in stored
        }
