import gzip
import tracemalloc

import numpy as np
import pytest
from astropy.io import fits

from milk_config.schema import DTYPES
from milk_pipes import ConfigError
from milk_pipes.engine.fits import FitsError, open_image

SHAPES = [(7,), (1,), (3, 5), (1, 5), (5, 1), (2, 3, 4), (1, 3, 4), (3, 1, 4), (3, 4, 1), (1, 1, 1)]


def image(shape, dtype="float32"):
    values = np.random.default_rng(0).integers(0, 100, shape).astype(dtype)
    if values.dtype.kind != "f":
        values.flat[0], values.flat[-1] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return values


def loaded(path, axes="numpy"):
    with open_image(path, path.name, axes) as found:
        data = np.empty(found.shape, found.dtype, order="F")
        found.copy_into(data, lambda done, total: None)
    return data


def assert_loads_as(path, expected):
    for axes, wanted in (("numpy", expected), ("milk", expected.T)):
        data = loaded(path, axes)
        assert data.dtype.name == wanted.dtype.name
        assert np.array_equal(data, wanted, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_and_shape(tmp_path, dtype):
    for shape in SHAPES:
        fits.writeto(tmp_path / "f.fits", image(shape, dtype), overwrite=True)
        assert_loads_as(tmp_path / "f.fits", image(shape, dtype))


@pytest.mark.parametrize("shape", [(300, 70, 130), (3, 1100, 1001), (2100, 1300), (3_000_001,)])
def test_more_than_one_slab(tmp_path, shape):
    fits.writeto(tmp_path / "f.fits", image(shape))
    assert_loads_as(tmp_path / "f.fits", image(shape))


@pytest.mark.parametrize("cards", [{"BSCALE": 0.5, "BZERO": 10}, {"BSCALE": 2.0, "BLANK": 3}, {"BZERO": 7}])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
def test_scaled_values_are_those_that_astropy_reads(tmp_path, cards, dtype):
    hdu = fits.PrimaryHDU(np.arange(12, dtype=dtype).reshape(3, 4))
    hdu.header.update(cards)
    hdu.writeto(tmp_path / "f.fits")
    assert_loads_as(tmp_path / "f.fits", fits.getdata(tmp_path / "f.fits"))


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32"])
@pytest.mark.parametrize(
    ("name", "kind"),
    [("f.fits", fits.ImageHDU), ("f.fits.gz", fits.ImageHDU), ("f.fits.fz", fits.CompImageHDU)],
)
def test_extensions_and_compression(tmp_path, name, kind, dtype):
    fits.HDUList([fits.PrimaryHDU(), kind(image((4, 30, 50), dtype))]).writeto(tmp_path / name)
    assert_loads_as(tmp_path / name, image((4, 30, 50), dtype))


def _cut(path, hdu, keep=0.6):
    fits.HDUList([fits.PrimaryHDU(), hdu]).writeto(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep)])


REFUSED = {
    "4 axes": lambda p: fits.writeto(p, image((2, 2, 2, 2))),
    "table": lambda p: fits.BinTableHDU.from_columns([fits.Column("a", "E", array=[1])]).writeto(p),
    "no data": lambda p: fits.PrimaryHDU().writeto(p),
    "empty": lambda p: p.touch(),
    "cannot be read as FITS": lambda p: p.write_text("hello"),
    "cut short": lambda p: _cut(p, fits.ImageHDU(image((99, 99)))),
    "is cut short": lambda p: _cut(p, fits.CompImageHDU(image((300, 300), "int32"))),
    "fits is cut short": lambda p: (
        fits.writeto(p, image((99, 99))),
        p.write_bytes(gzip.compress(p.read_bytes())[:-99]),
    ),
}


@pytest.mark.parametrize("why", REFUSED)
def test_what_milk_cannot_hold_is_refused_by_name(tmp_path, why):
    REFUSED[why](tmp_path / "bad.fits")
    with pytest.raises(FitsError, match=why) as caught:
        loaded(tmp_path / "bad.fits")
    assert "bad.fits" in str(caught.value)


def test_a_refusal_comes_before_anything_changes(machine):
    text = """
    hooks = [
        { id = "a", type = "fetch", source = "a", product = "a" },
        { id = "b", type = "fetch", source = "b", product = "b" },
    ]
    dataloads = [{ source = "a", target = "good" }, { source = "b", target = "bad" }]
    """
    fits.writeto(machine.confdir(text, {"b": ""}) / "a", image((2, 3)))
    with pytest.raises(ConfigError, match=r"dataloads\[1\].source: b is empty"):
        machine.pipeline(text).deploy()
    machine.assert_cold()
    assert not machine.path("good").exists()


@pytest.mark.parametrize("axes", ["numpy", "milk"])
@pytest.mark.parametrize("name", ["f.fits", "f.fits.gz"])
def test_a_cube_has_progress_and_no_second_copy(tmp_path, axes, name):
    fits.writeto(tmp_path / name, np.zeros((2500, 100, 100), "float32"))
    reports = []
    with open_image(tmp_path / name, name, axes) as found:
        data = np.ones(found.shape, found.dtype, order="F")
        tracemalloc.start()
        found.copy_into(data, lambda done, total: reports.append(done / total))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < data.nbytes / 2
    assert len(reports) > 3
    assert reports[-1] == 1
    assert not data.any()


def test_an_image_after_a_table(tmp_path):
    table = fits.BinTableHDU.from_columns([fits.Column("x", "E", array=[1.0])])
    fits.HDUList([fits.PrimaryHDU(), table, fits.ImageHDU(np.ones((2, 3)))]).writeto(tmp_path / "a.fits")
    with open_image(tmp_path / "a.fits", "a.fits", "numpy") as image:
        assert image.shape == (2, 3)
