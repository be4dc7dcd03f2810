"""Data in each form, and results in the same."""

import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from conftest import command

import discoc

VALUES = np.random.default_rng(0).integers(-64, 64, (2, 3, 2, 6, 5)) / 8
AXES = {"axes": "trajectory,time,field,x,y", "boundary": "wall"}
FORMS = {
    "float32": VALUES.astype(np.float32),
    "float16": VALUES.astype(np.float16),
    "long double": VALUES.astype(np.longdouble),
    "big-endian": VALUES.astype(">f8"),
    "Fortran": np.asfortranarray(VALUES),
    "reversed": VALUES[:, ::-1, :, ::-1].copy()[:, ::-1, :, ::-1],
    "strided": np.repeat(VALUES, 3, axis=4)[..., 1::3],
    "of a record": np.rec.fromarrays([np.zeros(VALUES.shape, "u1"), VALUES], names="flag,u")["u"],
    "masked": np.ma.masked_array(VALUES),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_order_and_type_is_read_alike_and_comes_back_in_its_type(form, halving):
    given = FORMS[form]
    assert np.array_equal(discoc.read(given, **AXES), VALUES)
    predicted = halving.predict(given, steps=2, **AXES)
    assert predicted.dtype == given.dtype.newbyteorder("=")
    assert np.array_equal(predicted, VALUES[:, :1] * np.array([0.5, 0.25])[:, None, None, None])


def test_repeated_and_masked_values_are_read_as_they_look():
    repeated = np.broadcast_to(VALUES[:1, :, :1], VALUES.shape)
    assert np.array_equal(discoc.read(repeated, **AXES), repeated)
    masked = np.ma.masked_array(VALUES, np.broadcast_to(np.eye(6, 5), VALUES.shape))
    assert np.array_equal(discoc.read(masked, **AXES), masked.filled(np.nan), equal_nan=True)
    with pytest.raises(discoc.InvalidError, match="<U"):
        discoc.read(np.array([["a", "b"]]), axes="time,x")


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units elsewhere")
def test_an_array_is_not_copied():
    text = """
import resource, numpy as np, discoc
model = discoc.load(discoc.Spec.parse("operator(u) { -0.5 * u } solver { method: euler, steps: 1 } scaling { per: none }"))
u = np.ones((2, 1 << 17, 256), np.float32)
model.predict(u[:, :2], axes="trajectory,time,x", boundary="wall")
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
model.predict(u, axes="trajectory,time,x", boundary="wall")
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / u.nbytes)
"""
    assert float(subprocess.check_output([sys.executable, "-c", text])) < 0.25


def test_results_have_the_axes_that_went_in(halving):
    turned = VALUES.transpose(4, 2, 1, 3, 0)
    assert np.array_equal(halving.predict(turned, axes="y,field,time,x,trajectory", boundary="wall"), turned[:, :, :1] / 2)
    second = halving.predict(turned, axes="y,field,time,x,trajectory", boundary="wall", fields="c1", trajectories=[1], start=2)
    assert np.array_equal(second, turned[:, 1:, 2:, :, 1:] / 2)
    frame = VALUES[0, 0, 0]
    assert np.array_equal(halving.predict(frame, steps=2, axes="x,y", boundary="wall"), [frame / 2, frame / 4])


def test_complex_numbers_and_dictionaries_come_back_as_such(halving):
    wave = (VALUES[0, :, 0] + 1j * VALUES[1, :, 0]).astype(np.complex64)
    predicted = halving.predict(wave, axes="time,x,y", boundary="wall")
    assert predicted.dtype == np.complex64 and np.array_equal(predicted, wave[:1] / 2)
    named = {"v": VALUES[0, :, 0, :, 0].T, "h": VALUES[0, :, 1, :, 0].T, "t": np.arange(3.0), "x": np.arange(6.0), "__header__": b"MATLAB"}
    predicted = halving.predict(named, boundary="wall")
    assert {name: own.tolist() for name, own in predicted.items()} == {name: (named[name][:, :1] / 2).tolist() for name in "vh"}


@pytest.fixture
def dataset():
    variables = {
        "v": (("member", "time", "lat", "lon"), VALUES[:, :, 0].astype(np.float32), {"units": "m/s"}),
        "h": (("lon", "lat", "time", "member"), VALUES[:, :, 1].T),
        "depth": (("lat", "lon"), VALUES[0, 0, 0]),
    }
    times = np.datetime64("2020-01-01") + np.arange(3) * np.timedelta64(6, "h")
    coordinates = {
        "member": ["a", "b"],
        "time": times,
        "lat": 50.0 - np.arange(6),
        "lon": np.arange(5),
        "area": (("lat", "lon"), np.ones((6, 5))),
    }
    return xr.Dataset(variables, coordinates, {"title": "a basin"})


def test_a_dataset_keeps_its_names_coordinates_and_dates(dataset, halving):
    predicted = halving.predict(dataset, steps=2, start=2, boundary="wall")
    later = dataset.time.values[2] + np.array([6, 12]) * np.timedelta64(1, "h")
    expected = dataset.isel(time=[2, 2]).assign_coords(time=later)
    for name in "vh":
        expected[name] = expected[name].copy(data=(expected[name] * xr.DataArray([0.5, 0.25], dims="time")).values)
    xr.testing.assert_identical(predicted, expected)
    assert (predicted.v.dtype, predicted.h.dtype) == (np.float32, np.float64)
    part = halving.predict(dataset, boundary="wall", trajectories=1, crop=(slice(1, 4), slice(0, 5)), fields="h")
    assert part.member.values.tolist() == ["b"] and "v" not in part
    xr.testing.assert_equal(
        part.h.drop_vars("time"), dataset.h.isel(time=[0]).sel(member=["b"], lat=part.lat).drop_vars(["time", "area"]) / 2
    )


def test_a_dataset_is_read_as_its_file_is(dataset, tmp_path):
    dataset.v.encoding = {"dtype": "i2", "scale_factor": 0.125, "_FillValue": -999}
    dataset.to_netcdf(tmp_path / "basin.nc")
    expected = command("inspect", tmp_path / "basin.nc", "--boundary", "wall")
    for options in ({}, {"decode_cf": False}, {"decode_times": xr.coders.CFDatetimeCoder(use_cftime=True)}):
        with xr.open_dataset(tmp_path / "basin.nc", **options) as opened:
            found = discoc.inspect(opened, boundary="wall")
            assert np.array_equal(discoc.read(opened, boundary="wall"), discoc.read(tmp_path / "basin.nc", boundary="wall"))
        assert {key for key in expected if found[key] != expected[key]} <= {"name", "layout", "sets", "time_unit"}
        assert found["time_unit"].startswith("hours since 2020-01-01")


def test_a_data_array_comes_back_as_one(dataset, halving):
    for given in (dataset.v, dataset.v.rename(None).drop_vars("time"), dataset[["v", "h"]].to_dataarray()):
        predicted = halving.predict(given, boundary="wall")
        assert (predicted.name, predicted.dims, "time" in predicted.coords) == (given.name, given.dims, "time" in given.coords)
        assert np.array_equal(predicted, given.isel(time=[0]) / 2)
    assert discoc.inspect(dataset[["v", "h"]].to_dataarray(), boundary="wall")["fields"] == ["v", "h"]
    vector = dataset[["v", "h"]].to_dataarray("component", name="w")
    assert halving.predict(vector, boundary="wall", fields="w_h").component.values.tolist() == ["h"]


def test_one_frame_of_a_dataset_gets_a_time_axis(dataset, halving):
    predicted = halving.predict(dataset.isel(time=0, member=0), steps=2, boundary="wall", dt=2)
    assert predicted.v.dims == ("time", "lat", "lon")
    assert np.array_equal(predicted.v[1], dataset.v[0, 0] / 4)
