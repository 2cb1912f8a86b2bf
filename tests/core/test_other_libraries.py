"""Libraries for plots, tables and files take an array as they take NumPy's."""

import numpy as np
import pytest

import zyxf.numpy as jnp

VALUES = np.float32([3, 1, 4, 1, 5, 9])
GRID = VALUES.reshape(2, 3)


def pixels(draw, convert):
    agg = pytest.importorskip("matplotlib.backends.backend_agg")
    canvas = agg.FigureCanvasAgg(pytest.importorskip("matplotlib.figure").Figure((2, 2), dpi=40))
    axes = canvas.figure.subplots()
    draw(axes, convert(VALUES), convert(GRID))
    axes.set_axis_off()
    canvas.draw()
    return np.array(canvas.buffer_rgba())


def assert_draws_as_numpy(draw):
    ours = pixels(draw, jnp.asarray)
    assert (ours != 255).any()
    np.testing.assert_array_equal(ours, pixels(draw, np.asarray))


PLOTS = {
    "plot": lambda axes, x, grid: axes.plot(x),
    "plot of scalars": lambda axes, x, grid: axes.plot(list(x)),
    "scatter": lambda axes, x, grid: axes.scatter(x, x, c=x),
    "hist": lambda axes, x, grid: axes.hist(x),
    "bar": lambda axes, x, grid: axes.bar(x, x),
    "contourf": lambda axes, x, grid: axes.contourf(grid),
    "imshow": lambda axes, x, grid: axes.imshow(grid),
    "errorbar": lambda axes, x, grid: axes.errorbar(x, x, yerr=x),
}


@pytest.mark.parametrize("name", PLOTS)
def test_matplotlib(name):
    assert_draws_as_numpy(PLOTS[name])


@pytest.mark.slow
def test_seaborn():
    seaborn = pytest.importorskip("seaborn")
    assert_draws_as_numpy(lambda axes, x, grid: seaborn.lineplot(x=x, y=x, errorbar=None, ax=axes))
    assert_draws_as_numpy(lambda axes, x, grid: seaborn.histplot(x, ax=axes))
    assert_draws_as_numpy(lambda axes, x, grid: seaborn.heatmap(grid, ax=axes))


def test_pandas():
    pandas = pytest.importorskip("pandas")
    x = jnp.asarray(VALUES)
    pandas.testing.assert_series_equal(pandas.Series(x), pandas.Series(VALUES))
    pandas.testing.assert_frame_equal(pandas.DataFrame({"x": x}), pandas.DataFrame({"x": VALUES}))
    pandas.testing.assert_frame_equal(pandas.DataFrame(jnp.asarray(GRID)), pandas.DataFrame(GRID))
    np.testing.assert_array_equal(jnp.asarray(pandas.DataFrame(GRID)), GRID)


@pytest.mark.slow
def test_xarray():
    labelled = pytest.importorskip("xarray").DataArray(jnp.asarray(GRID), dims=("row", "column"))
    np.testing.assert_array_equal(labelled.sum("row").values, GRID.sum(0))
    np.testing.assert_array_equal((labelled * 2).isel(row=1).values, GRID[1] * 2)
    np.testing.assert_array_equal(jnp.asarray(labelled), GRID)


def test_h5py(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "grid.h5", "w") as file:
        file["grid"] = jnp.asarray(GRID)
        np.testing.assert_array_equal(file["grid"], GRID, strict=True)
        np.testing.assert_array_equal(jnp.asarray(file["grid"]), GRID)
