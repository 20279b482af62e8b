"""Peak memory and time of the Yelp loader as the reviews that it filters out grow, on synthetic files in Yelp's format.

One filtered review in ten is of a kept restaurant, by a user with no other review. The rest are of other businesses.

Usage: python benchmarks/ratings_yelp_memory.py [--filtered COUNT ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

RESTAURANT_COUNT, USER_COUNT, REVIEWS_PER_USER = 275, 20, 128
WORDS = ("noodles", "crisp", "slow", "friendly", "pizza", "loud", "fresh", "pricey", "cosy", "brunch", "spicy", "wine")

LOAD_SCRIPT = """
import resource, sys, time
from exploregym.preferences import load_yelp
start = time.process_time()
ratings = load_yelp(sys.argv[1], text_model="tfidf")
seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(f"{seconds:.1f} CPU seconds, peak {peak / 1024:.0f} MB, {ratings}")
"""


def format_review(user, business, stars, text):
    ids = {"review_id": "r" * 22, "user_id": f"{user:022}", "business_id": f"{business:022}"}
    return json.dumps(ids | {"stars": stars, "text": text, "date": "2020-01-01 12:00:00"}, separators=(",", ":")) + "\n"


def write_files(directory, filtered_count):
    rng = np.random.default_rng(0)
    with (directory / "yelp_academic_dataset_business.json").open("w") as file:
        for index in range(2 * RESTAURANT_COUNT):
            attributes = {"city": "Philadelphia" if index < RESTAURANT_COUNT else "Tampa", "categories": "Restaurants"}
            print(
                json.dumps({"business_id": f"{index:022}", "name": "Diner", "review_count": 500} | attributes),
                file=file,
            )
    with (directory / "yelp_academic_dataset_review.json").open("w") as file:
        for user in range(USER_COUNT):
            for business in rng.choice(RESTAURANT_COUNT, REVIEWS_PER_USER, replace=False):
                text = " ".join(rng.choice(WORDS, 90))
                file.write(format_review(user, business, float(rng.integers(1, 6)), text))
        for index in range(filtered_count):
            file.write(
                format_review(
                    USER_COUNT + index, index % RESTAURANT_COUNT + RESTAURANT_COUNT * (index % 10 > 0), 3.0, text
                )
            )
        return file.tell()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filtered", type=int, nargs="+", default=[0, 100_000, 1_000_000, 3_000_000])
    for filtered_count in parser.parse_args().filtered:
        with tempfile.TemporaryDirectory() as directory:
            size = write_files(Path(directory), filtered_count)
            print(f"{filtered_count:>9,} filtered out, {size / 2**20:5.0f} MB of reviews: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", LOAD_SCRIPT, directory], check=True)


if __name__ == "__main__":
    main()
