"""The explorer in JupyterLab. What is expected comes from the library's own plain calls."""

import re

import numpy as np
from playwright.sync_api import expect

import spikeenv
from spikeenv.encoders import LatencyEncoder, PoissonEncoder
from spikeenv.plot._frame_panel import FIRING, HAS_FIRED, PICKED
from tests.analysis.explorer_user import FRAME_A, FRAME_B, INPUT
from tests.browser import lab

IMPORTS = "import spikeenv\nfrom spikeenv import plot\nfrom spikeenv.encoders import *"
BROKEN = """class Broken(Encoder):
    def fire(self, frames, keys, steps):
        raise KeyError("<b>$no$</b>")
"""


def neurons(pixels, corner, colour):
    """`(80, 80)`: which neurons of one frame have that colour. Each is two pixels wide."""
    x, y = corner
    return (pixels[y + 1 : y + 160 : 2, x + 1 : x + 160 : 2] == colour).all(-1)


def breakout(step, encoder):
    """The frame `(80, 80)` and the spikes `(T, 80, 80)` after some steps of random play."""
    with spikeenv.GymEnvironment("ALE/Breakout-v5", encoder) as env:
        env.reset(seed=0)
        for _ in range(step):
            spikes, *_, info = env.step(env.action_space.sample())
    return info["delta_obs"][0] > 0, spikes[0, :, 0].numpy() > 0


def contrast(pixels):
    """WCAG's ratio between the text in a screenshot and what lies behind it."""
    shares = pixels / 255
    linear = np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)
    light = linear @ [0.2126, 0.7152, 0.0722] + 0.05
    behind = np.median(light)
    return max(light.max() / behind, behind / light.min())


def test_the_three_questions(open_notebook):
    notebook = open_notebook(IMPORTS, 'plot.explorer("ALE/Breakout-v5", steps=60)')
    notebook.shows(r"R² \d")
    step = int(re.match(r"step (\d+)", notebook.image.get_attribute("alt"))[1])
    frame, poisson = breakout(step, PoissonEncoder(50))
    assert (neurons(notebook.pixels(), INPUT, 255) == frame).all()

    # Which of these spikes are the ball? It is all that is lit between the bricks and the paddle.
    rows, columns = np.nonzero(frame[32:75])
    top, bottom, left, right = rows.min() + 32, rows.max() + 33, columns.min(), columns.max() + 1
    ball = np.s_[:, top:bottom, left:right]
    x, y = INPUT
    notebook.drag((x + 2 * left + 1, y + 2 * top + 1), (x + 2 * right - 1, y + 2 * bottom - 1))
    notebook.shows(f"; {poisson[ball].sum()} from those")
    expect(notebook.explorer).to_contain_text(f"rows {top} to {bottom - 1}")
    expect(notebook.explorer).to_contain_text(f"region=({top}, {bottom}, {left}, {right})")
    assert tuple(notebook.pixels()[y + 2 * top - 1, x + 2 * left - 1]) == PICKED

    # How does another encoder differ on this frame?
    _, latency = breakout(step, LatencyEncoder(50))
    notebook.choose("encoder B", "Latency")
    notebook.shows(
        rf"B: LatencyEncoder; {latency.sum():,} spikes.*; {latency[ball].sum()} from those"
    )
    notebook.shows(rf"A: PoissonEncoder; {poisson.sum():,} spikes.* R² 0\.\d.* R² 1\.")

    # What does one step look like as it unfolds?
    notebook.press("Show all neurons")
    notebook.slide("time step", 7)
    notebook.shows(r"^(?!.*picked).*at 7 ms")
    for corner, spikes in ((FRAME_A, poisson), (FRAME_B, latency)):
        pixels = notebook.pixels()
        assert (neurons(pixels, corner, FIRING) == spikes[7]).all()
        assert (neurons(pixels, corner, HAS_FIRED) == spikes[:7].any(0) & ~spikes[7]).all()
    # The first menu and the rasters' time axes are in sight together.
    notebook.explorer.evaluate("explorer => explorer.scrollIntoView()")
    expect(notebook.explorer.get_by_label("game")).to_be_in_viewport(ratio=0.9)
    expect(notebook.image).to_be_in_viewport(ratio=0.99)
    notebook.explorer.locator(".widget-play button").first.click()
    notebook.shows(r"at [2-4]\d ms")


def test_without_its_kernel_it_shows_how_it_opened_and_says_to_run_the_cell(open_notebook):
    bar = 'spikeenv.fit_stages("CartPole-v1", steps=100);'
    notebook = open_notebook(IMPORTS, bar, 'plot.explorer("CartPole-v1", steps=30)')
    page, still = notebook.page, notebook.page.locator(".spikeenv-still")
    notebook.shows(r"CartPole-v1, preprocess: tuned.*R² \d")
    expect(still).to_be_hidden()
    expect(page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_have_count(0)
    opening = notebook.pixels()
    notebook.command("docmanager:save")

    notebook.reload()  # the kernel lives on, and so does the explorer
    notebook.choose("game", "MountainCar-v0")
    notebook.shows(r"MountainCar-v0.*R² \d")
    expect(still).to_be_hidden()
    notebook.command("docmanager:save")
    notebook.restart()
    expect(still).to_be_visible()
    expect(notebook.explorer).to_be_hidden()

    notebook.reload()
    error = page.get_by_text("model not found")
    expect(error).to_have_count(1)  # JupyterLab has given the widget up, and the bar was none
    expect(error).to_be_hidden()
    expect(still).to_be_visible()
    expect(still).to_contain_text("Run the cell to use it. This is how it opened:")
    assert (notebook.pixels(still.locator("img")) == opening).all()

    notebook.command("notebook:run-all-cells")
    notebook.shows(r"R² \d")
    expect(still).to_be_hidden()
    notebook.shut_down()
    expect(still).to_be_visible()
    expect(notebook.explorer).to_be_hidden()


def test_a_notebooks_link_into_the_manual_opens(address):
    url, token = address
    with lab.browser_page() as page:
        page.set_viewport_size({"width": 1280, "height": 2400})
        page.goto(f"{url}?token={token}")
        page.get_by_role("listitem", name="3_encoder_gallery.ipynb").dblclick()
        page.get_by_role("link", name="The manual").click()
        manual = page.locator(".jp-MarkdownViewer")
        expect(manual.get_by_role("heading", name="The explorer").last).to_be_visible()


def test_errors_and_menus_are_legible_in_both_themes_and_a_menu_keeps_its_keys(open_notebook):
    explore = 'plot.explorer("CartPole-v1", Broken(9), steps=30)'
    notebook = open_notebook(IMPORTS, BROKEN, explore)
    error = notebook.page.locator(".spikeenv-error")
    for theme in ("Light", "Dark"):
        notebook.use_theme(theme)
        notebook.choose("encoder A", "Regular")
        notebook.shows("A: RegularEncoder")
        expect(notebook.image).to_be_visible()
        notebook.choose("encoder A", "Broken")
        expect(error).to_have_text("KeyError: '<b>$no$</b>' Raised in Broken.fire, line 3.")
        expect(notebook.image).to_be_hidden()
        assert contrast(notebook.screenshot(error)[:, 8:]) > 4.5
        arrow = notebook.screenshot(notebook.explorer.get_by_label("game"))[4:-4, -20:-3]
        assert contrast(arrow) > 3

    notebook.choose("encoder A", "Regular")
    game = notebook.explorer.get_by_label("game")
    game.press("m")  # JupyterLab's key for turning a cell into Markdown
    notebook.shows("MountainCar-v0")
    game.press("ArrowDown")
    notebook.shows("Acrobot-v1")
