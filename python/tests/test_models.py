"""Training, predicting and discovering, beside the command."""

import pickle

import numpy as np
import pytest
import sympy
import xarray as xr
from conftest import command, heat
from scipy.integrate import solve_ivp

import discoc


def test_training_predicting_and_scoring_equal_the_commands_to_the_bit(small, u, model, tmp_path):
    data, run, out = tmp_path / "mine.npy", tmp_path / "run", tmp_path / "next.npy"
    np.save(data, u)
    command("train", small, data, "--axes", "trajectory,time,x", "--boundary", "periodic", "--steps", 20, "--threads", 2, "--out", run)
    command("predict", run, data, "--steps", 5, "--out", out)
    future = model.predict(u[:, :3], steps=5)
    assert future.shape == (6, 5, 32)
    assert np.array_equal(future, np.load(out).reshape(future.shape))
    assert np.array_equal(discoc.load(run).predict(data, steps=5), future[:, :, None])
    scores = command("eval", run, data, "--horizons", "1,4")["nrmse"]
    assert model.evaluate(u, horizons=[1, 4]).nrmse == {1: scores["1"], 4: scores["4"]}


def test_a_run_goes_on_from_a_model_in_memory(small, u, model):
    with pytest.warns(discoc.Notice, match="keeping"):
        tuned = discoc.train(small, u, axes="trajectory,time,x", boundary="periodic", from_=model, steps=1, rate=1e-9)
    np.testing.assert_allclose(tuned.predict(u), model.predict(u), atol=1e-4)


@pytest.fixture(scope="module")
def dataset():
    times = np.arange(40) / 20
    values, x = heat(times)
    return xr.Dataset({"input": (("time", "x"), values)}, {"time": times, "x": ("x", x, {"boundary": "periodic"})})


@pytest.fixture(scope="module")
def equation(dataset):
    return discoc.load("equation").discover(dataset)


def test_an_equation_has_the_datasets_names_and_units_and_the_commands_coefficients(dataset, equation, tmp_path):
    assert equation.equation.lhs == sympy.Symbol("input_t")
    terms = {str(term): float(size) for term, size in equation.equation.rhs.as_coefficients_dict().items()}
    assert terms == pytest.approx({"input_x": -0.5, "input_xx": 0.1}, rel=1e-3)
    dataset.to_netcdf(tmp_path / "heat.nc")
    assert command("discover", "equation", tmp_path / "heat.nc", "--out", tmp_path / "found")["terms"] == equation.report["terms"]
    assert discoc.load(tmp_path / "found").equation == equation.equation


def test_scipy_integrates_an_equation_to_the_exact_solution(dataset, equation):
    solution = solve_ivp(equation.rhs, (0, 3), dataset["input"][0].values, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(solution.y[:, -1], heat([3])[0][0], atol=2e-3)
    with pytest.raises(ValueError, match="shape"):
        equation.rhs(0, np.zeros((2, 16)))


def test_rhs_takes_cells_in_the_order_of_a_descending_coordinate(dataset):
    descending = dataset.isel(x=slice(None, None, -1))
    frames = descending["input"].values
    solution = solve_ivp(discoc.load("equation").discover(descending).rhs, (0, 1), frames[0], rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(solution.y[:, -1], frames[20], atol=2e-3)


def test_frames_after_a_lone_one_are_the_operators_step_apart(dataset, equation):
    np.testing.assert_allclose(equation.predict(dataset.isel(time=10), 3).time, dataset.time[11:14])
    dated = dataset.assign_coords(time=np.datetime64("2020-01-01", "ns") + np.arange(40) * np.timedelta64(30, "m"))
    operator = discoc.load("equation").discover(dated)
    assert operator.time_unit == "minutes" and "t is in minutes" in repr(operator) and equation.time_unit is None
    xr.testing.assert_allclose(operator.predict(dated.isel(time=[10]), 3), dated.isel(time=slice(11, 14)), atol=1e-3)


@pytest.mark.filterwarnings("error::discoc.Notice")
def test_a_plain_call_has_no_notice_but_a_filled_context_has(u, model):
    model.predict(u)
    holed = u.copy()
    holed[4, 2, :3] = np.nan
    with pytest.warns(discoc.Notice, match="3 missing values, the first in trajectory 4"):
        model.predict(holed)
    with pytest.raises(discoc.InvalidError, match="only the last frames"):
        model.predict(u, start=-3)


def test_a_networks_rhs_is_what_its_solver_integrates(u, model):
    operator = model.discover(3 * u + 1, dt=0.1)
    start = 3 * u[0, 2] + 1
    solved = solve_ivp(operator.rhs, (0, 0.1), start, rtol=1e-6, atol=1e-7).y[:, -1]
    stepped = operator.predict(start, axes="x", method="rk4", solver_steps=8)
    assert np.abs(stepped[0] - start).max() > 1e-2
    np.testing.assert_allclose(stepped[0], solved, atol=1e-4)
    with pytest.raises(AttributeError, match="no equation"):
        _ = operator.equation


def test_rhs_takes_inputs_constants_and_a_mask_in_the_datas_units():
    text = """
    use std.equations;
    operator(u, t) { (pick(inputs(), 0) - pick(constants(), 0) * u) * (1 + t) }
    solver { method: euler, steps: 1 }
    """
    values = np.random.default_rng(0).uniform(1, 2, (3, 3, 8))
    values[0, :, 2] = np.nan
    data = xr.Dataset({"u": (("time", "x"), values[0]), "f": (("time", "x"), values[1]), "c": ("x", values[2, 0])}, {"time": [0, 2, 4]})
    operator = discoc.load(discoc.Spec.parse(text + "scaling { per: none }")).discover(data, inputs="f", boundary="wall")
    expected = (values[1, 0] - values[2, 0] * values[0, 0]) * 1.25 / 2
    found = operator.rhs(4.5, values[0, 0], lambda t: values[1, 0])
    np.testing.assert_allclose(np.delete(found, 2), np.delete(expected, 2), rtol=1e-6)
    assert np.isfinite(found).all()
    with pytest.raises(discoc.InvalidError, match="inputs"):
        operator.rhs(0, values[0, 0])


def test_samples_give_a_mean_and_a_deviation(dataset, equation):
    mean, deviation = equation.predict(dataset, steps=3, samples=4)
    np.testing.assert_allclose(mean["input"], dataset["input"][1:4], atol=1e-3)
    assert deviation["input"].shape == (3, 32) and 0 <= deviation["input"].max() < 1e-3


def test_all_can_be_pickled_and_shown(small, u, model, dataset, equation):
    spec = discoc.Spec(small, context=2)
    compiled = spec.compile(32, 1, "periodic")
    scores = model.evaluate(u, horizons=1)
    originals = [spec, compiled, model, equation, scores, discoc.load("equation", accuracy=4)]
    copies = pickle.loads(pickle.dumps(originals))
    assert list(map(repr, copies)) == list(map(repr, originals))
    assert np.array_equal(copies[2].predict(u), model.predict(u))
    assert copies[3].equation == equation.equation and copies[3].predict(dataset).identical(equation.predict(dataset))
    assert copies[4].nrmse == scores.nrmse
    arguments = {"theta": compiled.random_theta(), "u": u[0, :1], "learned": compiled.initial_learned()}
    assert np.array_equal(copies[1].rate(**arguments), compiled.rate(**arguments))
    assert "a context of 3 frames" in model._repr_html_() and "test NRMSE" in repr(model)
    assert "t+1" in scores._repr_html_() and "lift" in compiled._repr_html_() and "|&gt;" in spec._repr_html_()
    assert r"$$ \mathrm{input}_{t}" in equation._repr_markdown_()


def test_a_name_stays_text_in_a_notebook(halving):
    operator = halving.discover(np.ones((2, 8)), axes="time,x", boundary="wall", names="<b>")
    assert "&lt;b&gt;" in operator._repr_html_() and "<b>" not in operator._repr_html_()


def test_an_operator_is_saved_and_exported(equation, tmp_path):
    equation.save(tmp_path / "operator.safetensors")
    assert isinstance(discoc.load(tmp_path / "operator.safetensors"), discoc.Operator)
    assert "heat.h" in equation.export(tmp_path / "library", name="heat", grid=[64])["files"]
    assert (tmp_path / "library" / "heat.py").is_file()


def test_errors_are_exceptions_with_the_commands_messages(model, u, tmp_path):
    with pytest.raises(discoc.SpecError, match=r"(?s)mine:1:20.*did you mean `gelu`"):
        discoc.Spec.parse("operator(u) { u |> gleu }", "mine")
    with pytest.raises(discoc.SpecError, match="did you mean `width`"):
        discoc.Spec("disco", widht=4)
    with pytest.raises(discoc.FileError, match="nothing.h5"):
        model.predict(tmp_path / "nothing.h5")
    with pytest.raises(discoc.FileError, match="too few for a context of 3"):
        model.predict(u[:, :2])
    with pytest.raises(TypeError, match="did you mean `steps`"):
        model.predict(u, step=3)
    with pytest.raises(TypeError, match="did you mean `from_`"):
        discoc.train("quick", u, **{"from": "pretrained"})
    with pytest.raises(ValueError, match="`boundary` cannot be `round`"):
        model.predict(u, boundary="round")
    with pytest.raises(ValueError, match="exclude each other"):
        model.evaluate(u, swap_theta=True, rediscover=True)
