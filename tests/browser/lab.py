"""JupyterLab on loopback, and a headless browser that uses it as a person would."""

import base64
import io
import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
PATIENCE = 120  # seconds; a first run compiles the kernels
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
NO_NEWS = {"fetchNews": "false", "checkForUpdates": False}
AS_DATA_URL = """async image => {
    await image.decode();
    const canvas = document.createElement("canvas");
    [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
    canvas.getContext("2d").drawImage(image, 0, 0);
    return canvas.toDataURL();
}"""


@contextmanager
def server(folder):
    """The address of a JupyterLab as `make notebooks` starts it, in `folder`."""
    home, token = folder / ".jupyter", secrets.token_hex()
    settings = home / "config/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text(json.dumps(NO_NEWS))
    places = {f"JUPYTER_{k.upper()}_DIR": str(home / k) for k in ("config", "data", "runtime")}
    places["IPYTHONDIR"] = str(home / "ipython")
    recipe = re.search(r"jupyter lab (.*?)\$\(ARGS\)", (ROOT / "Makefile").read_text(), re.DOTALL)[
        1
    ]
    command = [sys.executable, "-m", "jupyterlab", *shlex.split(recipe.replace("\\\n", ""))]
    command += ["--no-browser", "--port=0", "--expose-app-in-browser"]
    command += ["--LabApp.extension_manager=readonly"]
    command += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    environment = {**os.environ, **places, "JUPYTER_TOKEN": token}
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE
        while not any((home / "runtime").glob("jpserver-*-open.html")):  # written after its .json
            is_starting = process.poll() is None and time.monotonic() < deadline
            assert is_starting, (home / "log").read_text()
            time.sleep(0.1)
        (notes,) = (home / "runtime").glob("jpserver-*.json")
        yield json.loads(notes.read_text())["url"], token
    finally:
        process.terminate()
        process.wait(PATIENCE)


@contextmanager
def browser_page():
    path = os.environ.get("BROWSER_PATH") or next(filter(None, map(shutil.which, BROWSERS)), None)
    assert path, "Install Chromium or Chrome, or set BROWSER_PATH to its program."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.set_default_timeout(PATIENCE * 1000)
        expect.set_options(timeout=PATIENCE * 1000)
        page.on("dialog", lambda dialog: dialog.accept())  # "Leave this page?"
        yield page
        browser.close()


class Notebook:
    """A new notebook of these cells, open and run."""

    def __init__(self, page, address, path, *cells):
        self.page, self.path = page, path
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        code = [nbformat.v4.new_code_cell(cell) for cell in cells]
        nbformat.write(nbformat.v4.new_notebook(cells=code, metadata=kernel), path)
        url, token = address
        page.goto(f"{url}lab/workspaces/{path.stem}/tree/{path.name}?token={token}")
        self.explorer = page.locator(".spikeenv-explorer")
        self.image = page.locator(".spikeenv-picture img")
        self.wait_for_kernel()
        self.command("notebook:run-all-cells")
        expect(self.explorer).to_be_visible()

    def command(self, name, **arguments):
        """Do what a menu entry does."""
        call = "async ([name, args]) => { await jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(call, [name, arguments])

    def wait_for_kernel(self):
        session = "window.jupyterapp?.shell.currentWidget?.sessionContext"
        self.page.wait_for_function(f"{session}?.kernelDisplayStatus === 'idle'")

    def restart(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.wait_for_kernel()

    def shut_down(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")

    def reload(self):
        self.page.reload()
        self.wait_for_kernel()

    def use_theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", re.compile(name))
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def shows(self, pattern):
        """Wait for a picture whose alternative text matches, with no work going on."""
        expect(self.image).to_have_attribute("alt", re.compile(pattern))
        expect(self.page.locator(".spikeenv-working")).to_have_count(0)

    def press(self, button):
        self.explorer.get_by_role("button", name=button).click()

    def choose(self, menu, option):
        self.explorer.get_by_label(menu, exact=True).select_option(option)

    def type(self, label, text):
        box = self.explorer.get_by_label(label, exact=True).first
        box.fill(text)
        box.press("Enter")

    def slide(self, name, value):
        """Type into a slider's read-out."""
        label = self.page.locator("label", has_text=re.compile(f"^{name}$"))
        readout = self.explorer.locator(".widget-slider", has=label).locator(".widget-readout")
        readout.fill(str(value))
        readout.press("Enter")

    def drag(self, start, end):
        """From one pixel of the picture to another, however large the page shows it."""
        self.image.scroll_into_view_if_needed()
        box = self.image.bounding_box()
        scale = box["width"] / self.image.evaluate("image => image.naturalWidth")
        self.page.mouse.move(box["x"] + scale * start[0], box["y"] + scale * start[1])
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + scale * end[0], box["y"] + scale * end[1], steps=3)
        self.page.mouse.up()

    def pixels(self, image=None):
        """`(H, W, 3)`: what the browser has decoded."""
        data = (image or self.image).evaluate(AS_DATA_URL).partition(",")[2]
        return np.array(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGB"))

    def screenshot(self, element):
        """`(H, W, 3)`: an element as the page shows it."""
        return np.array(Image.open(io.BytesIO(element.screenshot())).convert("RGB"))
