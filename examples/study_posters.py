"""A study of images, answered here by a simulated rater who likes warm colours and few rings.

To answer it yourself: python examples/study_posters.py posters && exploregym prefer posters/posters.csv --web
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from scipy.special import expit

from exploregym.preferences import Study

PALETTES = {
    "Ember": ("warm", "#fbe9d7", "#e4572e", "#f3a712"),
    "Clay": ("warm", "#f2e2d5", "#8c3b2a", "#d98e73"),
    "Harbour": ("cool", "#e3eef5", "#1d4e89", "#5fb0c9"),
    "Moss": ("cool", "#e9efe1", "#2f5d3a", "#9bbf7c"),
}
STYLES = {"sun": 2, "ripple": 4, "target": 7}


def draw_posters(directory):
    """Write the images and posters.csv, and return the simulated rater's utility of each poster."""
    rows = []
    for (palette, (tone, background, *colors)), (style, ring_count) in product(PALETTES.items(), STYLES.items()):
        poster = Image.new("RGB", (1200, 1000), background)
        for ring in range(ring_count):
            ImageDraw.Draw(poster).circle((600, 500), 400 * (1 - ring / ring_count), fill=colors[ring % 2])
        poster.save(directory / f"{palette}-{style}.png")
        rows.append(
            {"name": f"{palette} {style}", "tone": tone, "rings": ring_count, "image": f"{palette}-{style}.png"}
        )
    pd.DataFrame(rows).to_csv(directory / "posters.csv", index=False)
    return {row["name"]: 2.0 * (row["tone"] == "warm") - 0.5 * row["rings"] for row in rows}


with tempfile.TemporaryDirectory() as temporary_directory:
    directory = Path(sys.argv[1] if len(sys.argv) > 1 else f"{temporary_directory}/posters")
    directory.mkdir()
    utilities = draw_posters(directory)
    study = Study.create(f"{temporary_directory}/simulated.study", directory / "posters.csv")
    print(study.describe())

    rng = np.random.default_rng(0)
    while not study.status().can_stop:
        a, b = study.ask()
        study.tell(a, b, rng.random() < expit(utilities[a] - utilities[b]))
    print(study.ranking().head().round(2))
    print(f"After {study.status().answers} answers. {study.status()}")
