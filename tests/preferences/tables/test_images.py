import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from exploregym.preferences.tables import images
from exploregym.preferences.tables.images import load_image

POSTERS = "name,picture\nRed,red.png\nBlue,blue.png\n"


@pytest.fixture
def convert_image(tmp_path, monkeypatch):
    """Save an image and return it as a study stores it, with a size limit of 64 pixels."""
    monkeypatch.setattr(images, "MAX_SIDE_PIXELS", 64)

    def convert_image(image, suffix, **save_options):
        image.save(path := tmp_path / f"image.{suffix}", **save_options)
        return Image.open(io.BytesIO(load_image(path)[0].data))

    return convert_image


def test_small_image_is_unchanged_and_large_image_is_reduced(tmp_path):
    Image.new("RGB", (2560, 10)).save(small_path := tmp_path / "small.png")
    Image.new("RGB", (5120, 40)).save(large_path := tmp_path / "large.png")
    assert load_image(small_path)[0].data == small_path.read_bytes()
    assert Image.open(io.BytesIO(load_image(large_path)[0].data)).size == (2560, 20)


@pytest.mark.parametrize(
    ("dtype", "white", "suffix"),
    [
        ("<u2", 65535, "png"),
        ("<u2", 65535, "tif"),
        (">u2", 65535, "tif"),
        ("i4", 65535, "tif"),
        ("f4", 1, "tif"),
        ("f4", 255, "tif"),
    ],
)
def test_high_bit_depth_keeps_brightness(convert_image, dtype, white, suffix):
    values = np.tile(np.repeat([0.2 * white, 0.6 * white], 64), (8, 1)).astype(dtype)
    converted = convert_image(Image.fromarray(values), suffix).convert("L")
    assert (converted.getpixel((0, 0)), converted.getpixel((63, 0))) == (51, 153)


@pytest.mark.parametrize(("suffix", "width"), [("webp", 40), ("png", 40), ("tif", 40), ("webp", 128), ("jpg", 128)])
def test_exif_orientation_is_applied(convert_image, suffix, width):
    image, exif = Image.new("RGB", (width, width // 2), "white"), Image.Exif()
    image.paste("black", (0, 0, width // 2, width // 2))
    exif[ExifTags.Base.Orientation] = 6  # rotate clockwise, which moves the left half to the top
    converted = convert_image(image, suffix, exif=exif)
    assert converted.height == 2 * converted.width
    assert (
        converted.convert("L").getpixel((2, 2)) < 9 < 246 < converted.convert("L").getpixel((2, converted.height - 2))
    )
    assert ExifTags.Base.Orientation not in converted.getexif()


@pytest.mark.parametrize(
    ("mode", "suffix", "save_options"),
    [
        *(("RGBA", suffix, {}) for suffix in ("png", "webp", "tif")),
        ("LA", "png", {}),
        *((mode, "png", {"transparency": 0}) for mode in ("P", "L", "I;16")),
        ("P", "gif", {"transparency": 0}),
    ],
)
def test_transparency_is_preserved(convert_image, mode, suffix, save_options):
    image = Image.new(mode, (128, 16))
    image.paste(Image.new(mode, (64, 16), (9,) * (len(mode) - 1) + (255,) if "A" in mode else 200), (64, 0))
    if mode == "P":
        image.putpalette([level for level in range(256) for _ in range(3)])
    alpha = convert_image(image, suffix, **save_options).getchannel("A")
    assert (alpha.getpixel((0, 0)), alpha.getpixel((63, 0))) == (0, 255)


def test_replaced_image_is_reported_as_changed(create_study, tmp_path):
    for colour in ("red", "blue"):
        Image.new("RGB", (4, 3), colour).save(tmp_path / f"{colour}.png")
    study = create_study(POSTERS)
    assert study.update_items(tmp_path / "items.csv").changed == []
    Image.new("RGB", (4, 3), "pink").save(tmp_path / "red.png")
    assert study.update_items(tmp_path / "items.csv").changed == ["Red"]


@pytest.mark.parametrize(("content", "message"), [(None, "no such file"), ("text", "unknown image format")])
def test_invalid_image_raises_with_its_location(create_study, write_table, content, message):
    if content:
        write_table(content, "red.png")
    with pytest.raises(ValueError, match=rf"row 2, column 'picture': cannot read the image .*red\.png: .*{message}"):
        create_study(POSTERS)


def test_numbered_files_are_images(create_study, tmp_path):
    for index in range(2):
        Image.new("RGB", (4, 3)).save(tmp_path / f"{index}.png")
    assert create_study("name,file\na,0.png\nb,1.png\n").columns()["kind"].tolist() == ["name", "image"]
