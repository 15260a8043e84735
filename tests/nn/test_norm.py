"""`RunningNorm` against NumPy's statistics of the values that should count."""

import numpy as np
import pytest
import torch

from spikeenv.nn import RunningNorm


def fed(data, batch):
    norm = RunningNorm(data.shape[1])
    for part in data.split(batch):
        norm.update(part)
    return norm


def test_running_statistics_are_those_of_all_the_data():
    data = torch.randn(500, 3) * torch.tensor([0.01, 1, 0]) + torch.tensor([100, -2, 7])
    norm = RunningNorm(3, clip=2)
    assert norm(data[:, [1, 1, 1]]).equal(data[:, [1, 1, 1]].clamp(-2, 2))
    for part in (data[0], data[1:1], data[1:100], data[100:].view(20, 20, 3)):
        norm.update(part)
    exact = data.double().numpy()
    np.testing.assert_allclose(norm.mean, exact.mean(0), rtol=1e-6)
    np.testing.assert_allclose(norm.var, exact.var(0), rtol=1e-3)
    z = ((exact - exact.mean(0)) / (exact.std(0) + 1e-8)).clip(-2, 2)
    np.testing.assert_allclose(norm(data), z, atol=3e-3)
    assert norm.count == 500  # the calls above moved nothing


@pytest.mark.parametrize("batch", [1, 3, 100])
def test_rare_skewed_and_large_values_all_count(batch):
    steps, noise = torch.arange(300), torch.randn(4, 300)
    columns = [steps == 250, 500 * (steps % 90 == 80), noise[0].exp(), 1e5 + 1e3 * noise[1]]
    columns.append(0.01 * (steps == 20) + 100 * (steps == 220))  # a touch, and later a fall
    data = torch.stack([*columns, 1e-5 * noise[2], 1e4 * noise[3], steps**2], 1)
    norm, exact = fed(data, batch), data.double().numpy()
    np.testing.assert_allclose(norm.mean, exact.mean(0), rtol=1e-3)
    np.testing.assert_allclose(norm.var, exact.var(0), rtol=1e-3)


@pytest.mark.parametrize("batch", [1, 2, 16, 100])
def test_one_wild_value_is_left_out_wherever_it_comes(batch):
    faults = [1e6, -1e30, 3e38, torch.inf, torch.nan]
    cases = [(at, fault) for at in (0, 1, 2, 15, 99) for fault in faults]
    data = torch.randn(100, len(cases))
    clean = data.double().numpy()
    for column, (at, fault) in enumerate(cases):
        data[at, column], clean[at, column] = fault, np.nan
    norm = fed(data, batch)
    np.testing.assert_allclose(norm.mean, np.nanmean(clean, 0), atol=0.05)
    np.testing.assert_allclose(norm.var, np.nanvar(clean, 0), rtol=0.1)


@pytest.mark.parametrize("batch", [1, 1000])
def test_wild_is_measured_in_the_values_own_spread(batch):
    data = 5 + 1e-3 * torch.randn(300, 1, generator=torch.Generator().manual_seed(0))
    data[[70, 90], 0] = torch.tensor([0.0, 10])
    assert fed(data, batch).var.item() == pytest.approx(1e-6, rel=0.2)


@pytest.mark.parametrize("batch", [1, 50])
def test_a_lasting_jump_is_followed(batch):
    data = torch.randn(200, 1) + 1e6 * (torch.arange(200) >= 100)[:, None]
    assert fed(data, batch).mean.item() == pytest.approx(5e5, rel=0.02)


def test_values_that_are_not_finite_count_for_nothing():
    norm = fed(torch.tensor([[torch.nan], [1], [torch.inf], [3], [-torch.inf], [torch.nan]]), 4)
    assert (norm.mean.item(), norm.var.item(), norm.count.item()) == (2, 1, 2)
    huge = fed(torch.tensor([[3e38, 1e30], [-3e38, -1e30]] * 4), 2)
    assert huge.mean.isfinite().all() and huge.var.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("cast_first", [False, True])
def test_a_constant_gives_zero_in_any_dtype(dtype, cast_first):
    x, norm = torch.tensor([[0, 0.1, 1000.1]] * 41), RunningNorm(3)
    for _ in range(2):
        norm.to(dtype).update(x.to(dtype)) if cast_first else norm.update(x)
    assert norm.to(dtype)(x.to(dtype)).equal(torch.zeros(41, 3, dtype=dtype))


def test_half_precision_holds_a_large_variance():
    norm, x = RunningNorm(1).half(), torch.tensor([[-1000.0], [1000]]).half()
    norm.update(x)
    assert norm(x).tolist() == [[-1], [1]] and norm(x).dtype == torch.float16


def test_a_state_dict_holds_the_mean_variance_and_count():
    norm = RunningNorm(1)
    norm.load_state_dict({"mean": torch.ones(1), "var": torch.ones(1), "count": torch.tensor(2)})
    norm.update(torch.tensor([[4.0], [6]]))  # after 0 and 2
    assert [value.item() for value in norm.state_dict().values()] == [3, 5, 4]
