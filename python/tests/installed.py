"""The package's main uses. tests/install.sh runs them outside the checkout."""

import jax
import numpy as np
import torch
import xarray as xr
from scipy.integrate import solve_ivp

import discoc

assert "site-packages" in discoc.__file__

x, t = np.arange(64) * 2 * np.pi / 64, 0.1 * np.arange(104)
modes = np.random.default_rng(0).normal(size=(16, 1, 1, 4, 2)) @ [1, 1j]
k = np.arange(1, 5)
u = (modes * np.exp(1j * k * (x[:, None] - 0.7 * t[:, None, None]) - 0.02 * k**2 * t[:, None, None])).sum(-1).real

model = discoc.train("quick", u[:12, :40], axes="trajectory,time,x", boundary="periodic", steps=2000)
future = model.predict(u[12:, :4], steps=100)
assert future.shape == u[12:, 4:].shape and np.abs(future - u[12:, 4:]).max() < 0.02

dataset = xr.Dataset({"u": (("time", "x"), u[0])}, {"time": t, "x": x})
operator = discoc.load("equation").discover(dataset, boundary="periodic")
terms = {str(term): float(value) for term, value in operator.equation.rhs.as_coefficients_dict().items()}
assert terms.keys() == {"u_x", "u_xx"} and np.allclose([terms["u_x"], terms["u_xx"]], [-0.7, 0.02], rtol=1e-2), terms
assert np.abs(solve_ivp(operator.rhs, (0, 1), u[0, 0], rtol=1e-5).y[:, -1] - u[0, 10]).max() < 0.02

f = discoc.Spec("disco", width=8).compile(grid=(128, 128), fields=2, boundary="wall")
theta, state = torch.from_numpy(f.random_theta()).requires_grad_(), torch.randn(3, 2, 128, 128)
discoc.torch.rate(f, theta, state).square().sum().backward()
loss = jax.jit(jax.grad(lambda theta, u: (discoc.jax.rate(f, theta, u) ** 2).sum()))
each = jax.vmap(loss, (None, 0))(theta.detach().numpy(), state.numpy())
assert np.linalg.norm(each.sum(0) - theta.grad.numpy()) < 1e-5 * np.linalg.norm(theta.grad)
print("ok", operator.equation)
