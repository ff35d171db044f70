"""Raw rows, arrays and images on their way to a network's inputs."""

import numpy as np
import pandas
import pytest
from PIL import Image

from chary.certify.model.columns import Column, learn_column
from chary.certify.model.datasets import Dataset
from chary.certify.model.schema import Schema, as_rows
from chary.certify.model.units import check_noise, noise_for
from chary.certify.smoothing.noise import Gaussian, Uniform
from chary.core.errors import InputError
from tests.certify.examples import write_csv

COLUMNS = (
    Column("age", fill=40.0, flags_missing=True),
    Column("hours-per-week", fill=38.0),
    Column("home", ("None", "own", "rent")),
)
TABLE = Schema((6,), columns=COLUMNS, left_out=("sex",))
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 8, 9, 3), np.uint8)


def test_cells_match_by_name_whatever_their_order_case_and_padding():
    row = {"HOME": " Rent ", "id": 7, "Hours per week": "1,200.5", "age": 31}
    assert TABLE.encode_one(row).tolist() == [31, 0, 1200.5, 0, 0, 1]


def test_missing_cells():
    rows = [
        {"age": None, "hours-per-week": "?", "home": ""},
        {"age": float("nan"), "hours-per-week": 5, "home": "none"},
    ]
    assert TABLE.encode(rows).tolist() == [[40, 1, 38, 0, 0, 0], [40, 1, 5, 1, 0, 0]]


def test_data_frames_and_their_rows():
    frame = pandas.DataFrame({"age": [1, 2], "hours-per-week": [3, 4], "home": ["own", "own"]})
    assert TABLE.encode(frame)[:, [0, 2, 4]].tolist() == [[1, 3, 1], [2, 4, 1]]
    assert TABLE.encode_one(frame.iloc[1]).tolist() == TABLE.encode(frame)[1].tolist()
    assert (TABLE.encode(frame.to_numpy()) == TABLE.encode(frame)).all()


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"age": 1, "hours-per-week": 2, "home": "tent"}, "not know 'tent'.*'own', 'rent'"),
        ({"age": "old", "hours-per-week": 2, "home": "own"}, "'age': 'old' is not a number"),
        ({"age": 1, "home": "own"}, "no column 'hours-per-week'"),
        ({"age": [1, 2], "hours-per-week": [2, 3], "home": ["own"] * 2}, "but 2 were given"),
        ({"age": [1, 2], "hours-per-week": [2]}, "differ in length"),
        ([1, 2, 3, 4], "by column name"),
        ([[1, 2], [3]], "differ in length"),
        ([np.nan] * 6, "must be finite"),
        ([], "empty"),
        (5, "shape"),
        ("seven.png", "does not take images"),
    ],
)
def test_bad_rows(row, words):
    with pytest.raises(InputError, match=words):
        TABLE.encode_one(row)


def test_learning_columns():
    table = as_rows(
        {
            "amount": [1234, 1236, None] * 100,
            "code": [2, "2.0", 7] * 100,
            "diagnosis": ["flu"] * 294 + ["gout"] * 5 + ["kuru"],
            "name": [f"person {i}" for i in range(300)],
            "slip": [*range(299), "12 years"],
        }
    )
    assert learn_column(table, "Amount") == Column("amount", fill=1200.0, flags_missing=True)
    assert learn_column(table, "code", categorical=True).categories == ("2", "7")
    assert learn_column(table, "diagnosis") == Column("diagnosis", ("flu", "gout"), True)
    town = learn_column(as_rows({"town": [f"town {i % 120}" for i in range(600)]}), "town")
    assert town.width == 100
    assert not town.encode(as_rows({"town": "elsewhere"})).any()
    with pytest.raises(InputError, match="as names or ids would"):
        learn_column(table, "name")
    with pytest.raises(InputError, match=r"row 300.*'12 years' is not a number"):
        learn_column(table, "slip")


def test_images_change_channel_order_but_never_orientation():
    first = Schema((3, 8, 9)).encode(PIXELS)
    assert (first == np.moveaxis(PIXELS, -1, 1).reshape(5, -1)).all()
    assert (Schema((8, 9, 3)).encode(first.reshape(5, 3, 8, 9)) == PIXELS.reshape(5, -1)).all()
    assert Schema((1, 8, 9)).encode(PIXELS[0, :, :, 0]).shape == (1, 72)
    with pytest.raises(InputError, match="shape"):
        Schema((9, 8)).encode(PIXELS[..., 0])


@pytest.mark.parametrize("shape", [(3, 8, 9), (8, 9, 3), (1, 8, 9), (72,)])
def test_a_png_gives_what_its_array_gives(shape, tmp_path):
    pixels = PIXELS if 3 in shape else PIXELS[..., 0]
    schema = Schema(shape).adapted_to(pixels)
    Image.fromarray(pixels[0]).save(tmp_path / "a.png")
    assert (schema.encode_one(tmp_path / "a.png") == schema.encode_one(pixels[0])).all()
    assert (schema.encode_one(pixels[0] / 255) == schema.encode_one(pixels[0])).all()


def test_pngs_of_other_modes_and_scales(tmp_path):
    grey, path = PIXELS[0, :, :, 0], tmp_path / "a.png"
    schema = Schema((8, 9)).adapted_to(np.full((1, 8, 9), 16.0))
    for image in (Image.fromarray(grey).convert("RGBA"), Image.fromarray(grey * np.uint16(257))):
        image.save(path)
        np.testing.assert_allclose(schema.encode_one(path), grey.ravel() * (16 / 255))


def test_bad_images(tmp_path):
    schema, path = Schema((8, 9), white=1.0), tmp_path / "a.png"
    for image, words in [
        (Image.new("L", (8, 9)), "8×9 pixels, and the model takes 9×8"),
        (Image.new("RGBA", (9, 8)), "transparent"),
    ]:
        image.save(path)
        with pytest.raises(InputError, match=words):
            schema.encode_one(path)
    Image.fromarray(PIXELS[0]).save(path)
    path.write_bytes(path.read_bytes()[:90])
    with pytest.raises(InputError, match="damaged"):
        schema.encode_one(path)


def test_small_counts_stored_as_uint8_are_not_pixels():
    flags = PIXELS.reshape(5, -1) % 2
    assert (Schema((216,)).adapted_to(flags).encode(flags) == flags).all()


def test_a_table_names_the_inputs_of_a_model_that_has_no_names():
    schema = Schema((2,)).adapted_to({"a": [1, 2], "b": [3, 4]})
    assert schema.encode_one({"b": 1, "a": 2}).tolist() == [2, 1]
    with pytest.raises(InputError, match="3 columns of inputs"):
        Schema((2,)).adapted_to({"a": [1], "b": [3], "c": [4]})


def test_noise_in_the_users_units():
    noise = noise_for(TABLE, "age 5, Hours=3; home: 1")
    np.testing.assert_allclose(noise.sigma, [5, 0, 3, 2**0.5, 2**0.5, 2**0.5])
    assert noise_for(TABLE, "0.5") == noise_for(TABLE, 0.5) == Gaussian(0.5)
    assert noise_for(Schema((2,)), "1, 2") == Gaussian([1, 2])
    assert noise_for(TABLE, Uniform(2)) == Uniform(2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("height 5", "Name one of the columns 'age'"),
        ("age", "not a name and a number"),
        ("age -5", "not a name and a number"),
        ("age 1, age 2", "repeats"),
        ("hours 1, hours-per-week 2", "twice"),
        ("sex 1", "left out"),
    ],
)
def test_bad_noise(text, words):
    with pytest.raises(InputError, match=words):
        noise_for(TABLE, text)


def test_sigma_in_other_units_than_the_pixels_is_refused():
    pixels = PIXELS.reshape(5, -1).astype(float)
    check_noise(Gaussian(127.5), pixels)
    check_noise(Uniform(2), pixels / 255)
    with pytest.raises(InputError, match="divide the pixels by 255"):
        check_noise(Gaussian(0.5), pixels)
    with pytest.raises(InputError, match="would drown them"):
        check_noise(Gaussian(127.5), pixels / 255)


def test_a_file_may_lack_its_header_and_its_label_if_the_training_file_had_no_header(tmp_path):
    header = ("home", "age", "hours-per-week", "paid")
    schema = Schema((6,), ("no", "yes"), COLUMNS, label="paid", header=header)
    columns = dict(zip(header, (["own"], [30], [20], ["Yes."]), strict=True))
    unlabelled = {name: columns[name] for name in header[:3]}
    for given, named in [(columns, True), (columns, False), (unlabelled, False)]:
        data = Dataset.for_model(schema, write_csv(tmp_path / "a.csv", given, named))
        assert data.encoded(schema).tolist() == [[30, 0, 20, 0, 1, 0]]
        assert data.classes(schema.classes).tolist() == [1 if given is columns else -1]
    with pytest.raises(InputError, match=r"no column 'age'.*Without a header: .*2 columns"):
        Dataset.for_model(schema, write_csv(tmp_path / "a.csv", {"a": [1], "b": [2]}))


def test_files_of_arrays(tmp_path):
    schema, image = Schema((8, 9)), PIXELS[0, :, :, 0]
    np.save(tmp_path / "one.npy", image)
    np.savez(tmp_path / "named.npz", pictures=PIXELS[..., 0], y=[1, 0, 0, 1, 1])
    np.savez(tmp_path / "two.npz", a=image, b=image)
    assert len(Dataset.for_model(schema, tmp_path / "one.npy")) == 1
    named = Dataset.for_model(schema, tmp_path / "named.npz")
    assert named[1:4].classes(["0", "1"]).tolist() == [0, 0, 1]
    with pytest.raises(InputError, match="class '1' is none of the model's"):
        named.classes(["0", "2"])
    with pytest.raises(InputError, match="Call the inputs 'x'"):
        Dataset.of(tmp_path / "two.npz")
    (tmp_path / "cut.npy").write_bytes((tmp_path / "one.npy").read_bytes()[:-5])
    with pytest.raises(InputError, match="not an array"):
        Dataset.of(tmp_path / "cut.npy")


def test_an_input_called_y_is_not_taken_for_the_label(tmp_path):
    schema = Schema((2,), columns=(Column("x"), Column("y")), label="kind")
    data = Dataset.for_model(schema, write_csv(tmp_path / "a.csv", {"x": [1], "Y": [2]}))
    assert (data.label, schema.encode(data.inputs).tolist()) == (None, [[1, 2]])


def test_a_category_that_looks_missing_stays_apart_from_empty_cells():
    column = learn_column(as_rows({"region": ["NA", "EU", "", "?"] * 5}), "region")
    assert column.categories == ("", "EU", "NA")
    asked = as_rows({"region": ["na", "", "-", "None"]})
    assert column.encode(asked).tolist() == [[0, 0, 1], [1, 0, 0], [1, 0, 0], [1, 0, 0]]


def test_the_column_of_classes_is_not_guessed_among_several(tmp_path):
    path = write_csv(tmp_path / "a.csv", {"y": [1, 2], "class": [3, 1], "target": ["a", "b"]})
    with pytest.raises(InputError, match="could hold the classes"):
        Dataset.of(path)
    schema = Schema((2,), columns=(Column("y"), Column("class")))
    assert Dataset.for_model(schema, path).label == "target"


def test_the_indices_of_a_palette_are_not_taken_for_pixels():
    image, schema = Image.fromarray(PIXELS[0, ..., 0]), Schema((8, 9), white=1.0, eight_bit=True)
    np.testing.assert_array_equal(schema.encode_one(image), PIXELS[0, ..., 0].ravel() / 255)
    with pytest.raises(InputError, match="palette"):
        schema.encode_one(image.quantize(16))


def test_a_seal_on_a_stored_card_keeps_its_meaning():
    column = Column("job", ("clerk", "sealed:b77ffa91b282e32d.daa6ee00"), salt=bytes(16))
    rows = {"job": ["Self-employed", "self employed.", "clerk"]}
    assert Schema((2,), columns=(column,)).encode(rows).tolist() == [[0, 1], [0, 1], [1, 0]]
