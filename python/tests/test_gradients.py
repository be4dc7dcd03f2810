"""Compiled operators under NumPy, PyTorch and JAX, beside the same operator written in PyTorch."""

import gc
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from conftest import command
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import discoc

SPEC = """
operator(u) { u |> with_constants |> conv(3, bias: false) as lift |> tanh |> linear(fields, bias: true, weights: learned) as project }
solver { method: euler, steps: 2 }
"""
CASES = sorted((Path(__file__).parents[3] / "shared/cases/operators").glob("*.safetensors"))


def peer_rate(theta, u, constants, learned):
    joined = torch.cat([u, constants.expand(*u.shape[:-2], 1, 10)], -2)
    taps = torch.stack([joined.roll(shift, -1) for shift in (1, 0, -1)], -1)
    hidden = torch.einsum("...oik,...ixk->...ox", theta.unflatten(-1, (3, 3, 3)), taps).tanh()
    return learned["project"].reshape(2, 3) @ hidden + learned["project.bias"][:, None]


def peer_step(theta, u, constants, learned):
    for _ in range(2):
        u = u + peer_rate(theta, u, constants, learned) / 2
    return u


@pytest.fixture(scope="module")
def f():
    return discoc.Spec.parse(SPEC).compile(10, 2, "periodic", constants=1)


def operands(f, of_theta=(4,), of_u=(4,)):
    random = torch.Generator().manual_seed(0)

    def normal(*shape):
        return (torch.randn(*shape, generator=random) / 2).requires_grad_()

    return normal(*of_theta, 27), normal(*of_u, 2, 10), normal(1, 10).detach(), {name: normal(*shape) for name, shape in f.learned.items()}


def with_gradients(function, theta, u, constants, learned):
    result = function(theta, u, constants, learned)
    return [result, *torch.autograd.grad(result.sin().sum(), [theta, u, *learned.values()])]


def ours(function, f):
    return lambda theta, u, constants, learned: function(f, theta, u, constants=constants, learned=learned)


@pytest.mark.parametrize("leading", [((4,), (4,)), ((), (4,)), ((3, 1), (4,)), ((4,), ()), ((), ())])
@pytest.mark.parametrize("name, peer", [("rate", peer_rate), ("step", peer_step)])
def test_each_library_agrees_with_the_peer_for_any_leading_axes(f, leading, name, peer):
    given = operands(f, *leading)
    batch = torch.broadcast_shapes(*leading)
    expected = with_gradients(lambda theta, u, *rest: peer(theta, u.expand(*batch, 2, 10), *rest), *given)
    torch.testing.assert_close(with_gradients(ours(getattr(discoc.torch, name), f), *given), expected)

    theta, u, constants, learned = arrays = jax.tree.map(lambda own: own.detach().numpy(), given)
    np.testing.assert_allclose(getattr(f, name)(theta, u, constants=constants, learned=learned), expected[0].detach(), atol=1e-6)
    function = ours(getattr(discoc.jax, name), f)
    found = jax.jit(jax.grad(lambda *own: jax.numpy.sin(function(*own)).sum(), (0, 1, 3)))(*arrays)
    for own, theirs in zip([*found[:2], *(found[2][key] for key in f.learned)], expected[1:], strict=True):
        np.testing.assert_allclose(own, theirs, atol=1e-5)


def test_jax_maps_over_any_argument_and_over_cotangents(f):
    given = operands(f)
    theta, u, constants, learned = jax.tree.map(lambda own: own.detach().numpy(), given)
    rate = ours(discoc.jax.rate, f)
    every = np.stack([rate(own, u, constants, learned) for own in theta])
    assert np.array_equal(jax.vmap(rate, (0, None, None, None))(theta, u, constants, learned), every)
    nested = jax.vmap(jax.vmap(rate, (None, 0, None, None)), (0, None, None, None))
    assert np.array_equal(jax.jit(nested)(theta, u, constants, learned), every)

    gradient = jax.grad(lambda learned: rate(theta, u, constants, learned).sum())
    several = [jax.tree.map(lambda own, scale=scale: scale * own, learned) for scale in (1, 2, 3)]
    mapped = jax.vmap(gradient)(jax.tree.map(lambda *own: np.stack(own), *several))
    np.testing.assert_allclose(mapped["project"], [gradient(own)["project"] for own in several], rtol=1e-6)

    expected = torch.autograd.functional.jacobian(lambda u: peer_rate(given[0][0], u, *given[2:]), given[1][0])
    np.testing.assert_allclose(jax.jacrev(rate, 1)(theta[0], u[0], constants, learned), expected, atol=1e-6)


def test_torch_compiles_a_module_as_one_graph(f):
    torch.manual_seed(0)
    module = discoc.torch.Operator(f)
    theta, u, constants, _ = operands(f)

    def function(theta, u, constants, _):
        return module.step(theta, module(2 * theta, u, constants), constants)

    expected = with_gradients(function, theta, u, constants, module.learned)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(with_gradients(compiled, theta, u, constants, module.learned), expected, rtol=0, atol=0)
    assert len(list(module.parameters())) == 2
    assert torch.equal(pickle.loads(pickle.dumps(module))(theta, u, constants), module(theta, u, constants))


def test_the_custom_operator_keeps_pytorchs_rules(f):
    theta, u, constants, learned = operands(f)
    weights = torch.cat([own.detach().ravel() for own in learned.values()]).requires_grad_()
    torch.library.opcheck(torch.ops.discoc.forward.default, (f._key, "rate", theta, u, constants, weights))


@pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore::FutureWarning")
def test_tracers_see_the_operator_and_forward_mode_is_refused(f):
    theta, u, constants, learned = jax.tree.map(torch.Tensor.detach, operands(f))

    def function(u):
        return discoc.torch.rate(f, theta, u, constants=constants, learned=learned)

    assert torch.equal(make_fx(function)(u)(2 * u), function(2 * u))
    assert torch.equal(torch.vmap(function)(torch.stack([u, 2 * u]))[1], function(2 * u))
    jacobian = torch.autograd.functional.jacobian
    assert torch.equal(jacobian(function, u, vectorize=True), jacobian(function, u))
    with forward_ad.dual_level(), pytest.raises(discoc.InvalidError, match="reverse mode"):
        function(forward_ad.make_dual(u, u))
    with pytest.raises(discoc.InvalidError, match="reverse mode"):
        torch.func.jacfwd(function)(u)


def test_a_tape_gives_the_bits_of_a_second_pass_and_goes_with_its_graph(f):
    theta, u, constants, learned = operands(f)
    results = [discoc.torch.rate(f, scale * theta, u, constants=constants, learned=learned).sum() for scale in (1, 2)]
    assert len(discoc.torch._tapes) == 2
    first, second = (torch.autograd.grad(results[0], [theta, u], retain_graph=True) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    del results
    gc.collect()
    assert not discoc.torch._tapes


def test_tensors_of_any_type_and_order_come_back_in_their_type(f):
    theta, u, constants, learned = operands(f)
    turned = u.detach().double().mT.contiguous().mT.requires_grad_()
    found = with_gradients(ours(discoc.torch.rate, f), theta, turned, constants, learned)
    assert (found[0].dtype, found[2].dtype) == (torch.float64, torch.float64)
    torch.testing.assert_close(found, with_gradients(peer_rate, theta, u, constants, learned), check_dtype=False, atol=1e-5, rtol=1e-5)
    assert discoc.torch.rate(f, theta[:0], u[:0], constants=constants, learned=learned).shape == (0, 2, 10)


@pytest.mark.parametrize("of_theta", [(4,), ()])
def test_tensors_pass_through_the_emulated_gpus_memory(f, of_theta):
    emulated = discoc.Spec.parse(SPEC).compile(10, 2, "periodic", constants=1, device="cuda-emulated")
    given = operands(f, of_theta)
    for function, peer in [(discoc.torch.rate, peer_rate), (discoc.torch.step, peer_step)]:
        torch.testing.assert_close(with_gradients(ours(function, emulated), *given), with_gradients(peer, *given))


def test_what_does_not_fit_or_has_no_gradient_is_refused(f):
    theta, u, constants, learned = operands(f)
    for arguments, message in [
        ((theta, u.mT, constants, learned), r"`u` must have a shape that ends in \(2, 10\)"),
        ((theta[:, 1:], u, constants, learned), r"`theta` must have a shape that ends in \(27,\)"),
        ((theta[1:], u, constants, learned), "leading axes"),
        ((theta, u, None, learned), "`constants`"),
        ((theta, u, constants, None), "`learned` must have"),
        ((theta, u, constants.clone().requires_grad_(), learned), "no gradient for `constants`"),
    ]:
        with pytest.raises(discoc.InvalidError, match=message):
            ours(discoc.torch.rate, f)(*arguments)
    with pytest.raises(discoc.NotFiniteError, match="sample 2"):
        ours(discoc.torch.step, f)(theta, u / torch.tensor([1, 1, 0, 1])[:, None, None], constants, learned)
    (first,) = torch.autograd.grad(ours(discoc.torch.rate, f)(theta, u, constants, learned).sum(), u, create_graph=True)
    with pytest.raises(discoc.InvalidError, match="first order"):
        first.sum().backward()
    arrays = jax.tree.map(lambda own: own.detach().numpy(), (theta, u, constants, learned))
    with pytest.raises(discoc.InvalidError, match="no gradient for `constants`"):
        jax.grad(lambda *own: ours(discoc.jax.rate, f)(*own).sum(), 2)(*arrays)


def test_results_and_gradients_equal_the_commands_to_the_bit(f, tmp_path):
    theta, u, constants, learned = operands(f)
    cotangent = u.detach().cos()
    tensors = {"theta": theta, "u": u, "constants": constants[None], "cotangent": cotangent, **learned}
    save_file({name: own.detach().numpy() for name, own in tensors.items()}, tmp_path / "in")
    (tmp_path / "f.disco").write_text(SPEC)
    command("apply", tmp_path / "f.disco", tmp_path / "in", "--boundary", "periodic", "--out", tmp_path / "out")
    expected = load_file(tmp_path / "out")
    for name, function in [("du", discoc.torch.rate), ("next", discoc.torch.step)]:
        result = function(f, theta, u, constants=constants, learned=learned)
        found = [result.detach(), *torch.autograd.grad(result, [theta, u], cotangent)]
        assert all(np.array_equal(own, expected[name + ending]) for own, ending in zip(found, ["", "_grad_theta", "_grad_u"], strict=True))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_the_papers_operator_has_the_gradients_of_float64_pytorch(path):
    """These cases are not part of the project, so this runs only where they lie beside it."""
    case = load_file(path)
    about = safe_open(path, "np").metadata()
    theta, u, cotangent = (case[name].astype(np.float32) for name in ("theta", "u", "cotangent"))
    f = discoc.Spec("disco", width=about["width"], depth=about["depth"]).compile(u.shape[2:], u.shape[1], about["boundary"])
    found = []
    for name, function, limit in [("du", "rate", 2e-5), ("next", "step", 1e-3)]:
        tensors = [torch.tensor(own, requires_grad=True) for own in (theta, u)]
        by_torch = torch.autograd.grad(getattr(discoc.torch, function)(f, *tensors), tensors, torch.tensor(cotangent))
        by_jax = jax.vjp(lambda *own, function=function: getattr(discoc.jax, function)(f, *own), theta, u)[1](cotangent)
        for key, own, other in zip((f"{name}_grad_theta", f"{name}_grad_u"), by_torch, by_jax):
            assert np.array_equal(own, other)
            if key in case:
                found.append(np.linalg.norm(own.numpy() - case[key]) / np.linalg.norm(case[key]))
                assert found[-1] <= limit * float(about.get("slack", 1)), key
    assert len(found) >= 2
