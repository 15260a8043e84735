import cv2
import numpy as np
import pytest
import skimage
from gymnasium import spaces

from spikeenv.preprocess import (
    Binarize,
    CenterSurround,
    Crop,
    Grayscale,
    Mask,
    OneHot,
    Population,
    Rescale,
    SplitSign,
    Subsample,
)


def image(channels=3, height=24, width=20):
    return np.random.default_rng(0).integers(0, 256, (channels, height, width), np.uint8)


def test_crop_and_mask_take_pixel_positions():
    frame = np.arange(1, 13).reshape(1, 3, 4)
    assert Crop(1, 3, 1, 3)(frame).tolist() == [[[6, 7], [10, 11]]]
    assert Crop(np.int64(2))(frame).tolist() == [[[9, 10, 11, 12]]]
    assert Mask(0, 2, 2)(frame).tolist() == [[[1, 2, 0, 0], [5, 6, 0, 0], [9, 10, 11, 12]]]


# Height and width, old and new: those of the presets, whole ratios, and any others.
RESIZINGS = [(210, 160, 84, 84), (210, 160, 110, 84), (84, 84, 42, 42), (30, 49, 10, 7)]
RESIZINGS += [(98, 8, 2, 2), (8, 9, 8, 9), (5, 4, 15, 8)]
RESIZINGS += np.random.default_rng(0).integers(4, 60, (100, 4)).tolist()


@pytest.mark.parametrize("method", ["area", "bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.float32(1 / 255)], ids=["uint8", "float32"])
def test_subsample_equals_opencv_with_height_first(method, scale):
    code = getattr(cv2, f"INTER_{method.removeprefix('bi').upper()}")
    for *old, height, width in RESIZINGS:
        # OpenCV leaves these to Intel's library where it has it, so its own last bits vary. That
        # library halves an image in another way under AVX-512 than under AVX2.
        halves_otherwise = old == [2 * height, 2 * width] and "AVX2" not in cv2.ipp.getIppVersion()
        is_other = halves_otherwise or not cv2.ipp.useIPP()
        varies = method == "bicubic" or (method == "bilinear" and scale < 1 and is_other)
        frame = image(1, *old).repeat(2, 0) * scale
        frame[1] = frame[1, ::-1]
        expected = np.array([cv2.resize(p, (width, height), interpolation=code) for p in frame])
        found = Subsample([np.int32(height), width], method).apply(frame)
        assert found.dtype == expected.dtype
        errors = np.abs(found.astype(float) - expected)
        assert errors.max() <= varies * (1 if scale == 1 else 2e-5), (old, height, width)
        assert scale < 1 or errors.mean() < 0.05


def test_an_infinite_pixel_spoils_only_its_own_cells():
    frame = np.ones((1, 5, 5), np.float32)
    frame[0, 0, 0] = np.inf
    assert Subsample(2).apply(frame).ravel() == pytest.approx([np.inf, 1, 1, 1])


def test_gray_equals_opencv():
    frame = image(3, 300, 301)
    expected = cv2.cvtColor(frame.transpose(1, 2, 0), cv2.COLOR_RGB2GRAY)
    assert np.array_equal(Grayscale()(frame)[0], expected)


@pytest.mark.skipif(not cv2.checkHardwareSupport(11), reason="OpenCV rounds otherwise without AVX2")
@pytest.mark.parametrize("width", [80, 84, 87])
def test_center_surround_equals_opencvs_blurs(width):
    frame = image(1, 30, width) / np.float32(255)
    near, far = (
        cv2.GaussianBlur(frame[0], None, s, borderType=cv2.BORDER_REPLICATE) for s in (1, 2)
    )
    on, off = CenterSurround()(frame)
    assert np.array_equal(on - off, near - far)


def test_stride_keeps_every_nth_pixel():
    assert np.array_equal(Subsample((12, 5), "stride")(image()), image()[:, ::2, ::4])


def test_max_equals_block_reduce():
    for block in ((1, 2, 2), (1, 3, 5)):
        expected = skimage.measure.block_reduce(image(), block, np.max)
        assert np.array_equal(Subsample(expected.shape[1:], "max")(image()), expected)


@pytest.mark.parametrize("sizes", np.random.default_rng(0).integers(1, 31, (20, 4)).tolist())
def test_no_pixel_vanishes_under_max_at_any_size_or_dtype(sizes):
    frames = np.eye(sizes[0] * sizes[1], dtype=np.uint8).reshape(-1, 1, *sizes[:2])
    stage = Subsample(sizes[2:], "max")
    outputs = stage.apply(frames)
    assert outputs.shape == (len(frames), 1, *sizes[2:])
    assert outputs.any((1, 2, 3)).all()
    assert np.array_equal(stage.apply(frames.astype(np.int16)), outputs)


def test_interpolating_a_mask_keeps_a_lone_pixel_as_a_fraction():
    stage = Subsample(1).bind(spaces.Box(0, 1, (1, 2, 2), np.uint8))
    assert stage.apply(np.uint8([[[1, 0], [0, 0]]])).item() == 0.25


@pytest.mark.parametrize(
    ("method", "expected"),
    [("rec601", [76, 150, 29]), ("rec709", [54, 182, 18]), ("mean", [85, 85, 85])],
)
def test_gray_of_pure_red_green_and_blue(method, expected):
    primaries = np.eye(3, dtype=np.uint8)[:, None] * 255
    assert Grayscale(method)(primaries).ravel().tolist() == expected
    assert Grayscale(method)(primaries / 255).ravel() * 255 == pytest.approx(expected, abs=0.5)


def test_binarize_is_strictly_above():
    assert Binarize(0)(np.uint8([0, 1, 255])).tolist() == [0, 1, 1]
    assert Binarize(1.5)(np.uint8([1, 2])).tolist() == [0, 1]
    assert Binarize("otsu")(np.uint8([[[100, 103, 101, 140, 143]]])).tolist() == [[[0, 0, 0, 1, 1]]]
    assert not Binarize("otsu")(np.full((1, 2, 2), 9, np.uint8)).any()


def test_rescale_divides_bytes_by_255_whatever_the_frame_holds():
    values = np.arange(200, dtype=np.uint8)
    assert np.array_equal(Rescale()(values), values.astype(np.float32) / np.float32(255))


def test_rescale_clips_and_takes_a_range_for_each_element_or_channel():
    assert Rescale([-2, 0, 0], [2, 10, 1])([1.0, 20.0, -1.0]).tolist() == [0.75, 1, 0]
    by_channel = Rescale(0, [1, 2, 4])(np.ones((3, 1, 3)))
    assert by_channel[:, 0].tolist() == [[1] * 3, [0.5] * 3, [0.25] * 3]


def test_split_sign_and_one_hot():
    assert SplitSign()([2.0, -3.0]).tolist() == [2, 0, 0, 3]
    assert OneHot(3)([2, 0]).tolist() == [0, 0, 1, 1, 0, 0]
    assert OneHot(2)([[[0, 1]]]).tolist() == [[[1, 0]], [[0, 1]]]
    shifted = OneHot().bind(spaces.MultiDiscrete([2, 3], start=[5, -1]))
    assert shifted.apply(np.array([6, -1])).tolist() == [0, 1, 1, 0, 0]


def test_population_follows_its_formula_on_vectors_and_images():
    near, far = np.exp(-0.5), np.exp(-2)
    expected = [1, near, far, near, 1, near]
    assert Population(3, 0, 4)([0.0, 2.0]) == pytest.approx(expected)
    assert Population(3, 0, 4)([[[0.0]], [[2.0]]]).ravel() == pytest.approx(expected)
    assert Population(2, 0, 1, sigma=0.5)([0.0]) == pytest.approx([1, far])


def test_center_surround_equals_scikit_image_and_is_silent_on_flat_ground():
    frame = image() / np.float32(255)
    contrast = skimage.filters.difference_of_gaussians(frame, 1, 2.5, channel_axis=0)
    expected = np.concatenate([contrast.clip(0), (-contrast).clip(0)])
    np.testing.assert_allclose(CenterSurround(1, 2.5)(frame), expected, atol=1e-5)
    assert not CenterSurround()(np.full((1, 20, 20), 0.37)).any()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Crop(0, 30)(image()), "outside the frame, which is 24 high"),
        (lambda: Crop(24)(image()), "outside the frame"),
        (lambda: Crop(34, 16), "not margins"),
        (lambda: Crop(0, -16), "bottom must be at least 0"),
        (lambda: Crop(0.5), "top must be an integer"),
        (lambda: Crop(0, 2)(np.zeros(4)), r"needs an image of shape \(C, H, W\)"),
        (lambda: Mask(value=300)(image()), "does not fit"),
        (lambda: Subsample(84, 84), "as one pair"),
        (lambda: Subsample((1, 2, 3)), r"\(height, width\)"),
        (lambda: Subsample(4, "linear"), "Did you mean 'bilinear'"),
        (lambda: Subsample(7, "stride")(image()), "No whole stride"),
        (lambda: Subsample(4)(image().transpose(1, 2, 0)), "transpose"),
        (lambda: Grayscale()(image(2)), "1 or 3 channels"),
        (lambda: Binarize(128).output_space(spaces.Box(0, 1, (3, 12, 8))), "does not split"),
        (lambda: Rescale()(np.zeros(3)), "no finite range"),
        (lambda: Rescale(1, 0), "low below each high"),
        (lambda: Rescale([0, 0], [1, 1, 1]), "low below each high"),
        (lambda: Rescale([0, 0], [1, 1])(np.zeros(3)), "or 3 of them"),
        (lambda: Rescale("0", 1), "low must be a number"),
        (lambda: Population(1), "n must be at least 2"),
        (lambda: Population(4)(np.zeros(3)), "no finite range"),
        (lambda: OneHot(3)([3]), "saw values from 3 to 3"),
        (lambda: OneHot()([3]), "Give OneHot its n"),
        (lambda: CenterSurround(2, 1), "surround must be a finite number above 2"),
    ],
)
def test_wrong_use_is_refused_by_name(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


@pytest.mark.parametrize("stage", [SplitSign(), Population(3, 0, 1), OneHot(2)])
@pytest.mark.parametrize("shape", [(8, 8), (5, 1, 8, 8)])
def test_rows_or_a_batch_are_not_taken_for_channels(stage, shape):
    with pytest.raises(ValueError, match=r"OneHot|SplitSign|Population") as caught:
        stage(np.zeros(shape, np.uint8))
    assert "frame[None]" in str(caught.value)
