"""Runs the Python blocks of the README and the docs, and follows their links."""

import doctest
import inspect
import re
import sys
import types
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import VectorEnv

import spikeenv
from tests import peers

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [p for p in PAGES if python_blocks(p)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("docs_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in python_blocks(page):
        if "from tonic" in block:
            peers.load("tonic")  # it is installed without what its datasets import
        exec(compile(block, str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    anchors = re.findall(r"\]\((?!https?:)([^)#\s]*)#([^)]+)\)", prose)
    lost = [(to, a) for to, a in anchors if a not in headings(page.parent / (to or page.name))]
    assert lost == []


def headings(page):
    found = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in found}


def reference():
    """The API reference on one line, with Python's own quotes."""
    return " ".join((ROOT / "docs" / "api.md").read_text().replace('"', "'").split())


def exports():
    """Each public name and its value. compat's signatures are BindsNET's, so it is not entered."""
    for name in spikeenv.__all__:
        yield name, (value := getattr(spikeenv, name))
        if isinstance(value, types.ModuleType) and name != "compat":
            yield from ((member, getattr(value, member)) for member in value.__all__)


def arguments(function):
    """The signature without annotations, `self`, or the `input_shape` that all stages take."""
    given = inspect.signature(function).parameters.values()
    kept = [p.replace(annotation=p.empty) for p in given if p.name not in ("self", "input_shape")]
    return str(inspect.Signature(kept))


def test_reference_names_every_export():
    page, names = reference(), [*dict(exports()), *spikeenv.compat.__all__]
    assert [name for name in names if not re.search(rf"\b{name}\b", page)] == []


def test_reference_gives_every_signature_and_method():
    options = arguments(spikeenv.GymEnvironment).partition("*, ")[2].removesuffix(")")
    not_constructed = (
        spikeenv.Comparison,
        spikeenv.AgentComparison,
        spikeenv.SpikeCodec,
        Exception,
    )
    wanted = {options}
    for name, value in exports():
        is_class = isinstance(value, type)
        if callable(value) and not (is_class and issubclass(value, not_constructed)):
            shown = arguments(value).replace(options, "**options").replace("*, **", "**")
            wanted.add(name + shown)
        for method, function in inspect.getmembers(value, inspect.isfunction) if is_class else ():
            gymnasiums = hasattr(gymnasium.Wrapper, method) or hasattr(VectorEnv, method)
            if function.__module__.startswith("spikeenv") and not (method[0] == "_" or gymnasiums):
                wanted.add(method + arguments(function))
    page = reference()
    assert sorted(text for text in wanted if text not in page) == []


def with_examples():
    """The public classes, functions and methods whose docstrings hold an example."""
    for name, value in exports():
        if not isinstance(value, types.ModuleType):
            yield from (test for test in doctest.DocTestFinder().find(value, name) if test.examples)


@pytest.mark.parametrize("test", list(with_examples()), ids=lambda test: test.name)
def test_docstring_examples_give_what_they_show(test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test.globs = {
        **dict(exports()),
        "gymnasium": gymnasium,
        "np": np,
        "spikeenv": spikeenv,
        "torch": torch,
    }
    assert doctest.DocTestRunner().run(test).failed == 0


def test_the_main_classes_have_an_example():
    main = {
        "GymEnvironment",
        "SpikeObservation",
        "BatchedEnvironment",
        "EpisodeRules",
        "SpikeCodec",
    }
    main |= {"Encoder", "Stage", "TemporalStage", "Recording"}
    assert main - {test.name for test in with_examples()} == set()


def test_a_step_makes_the_calls_that_the_architecture_page_lists():
    listed = re.findall(r"^\| `(\w+\.\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    encoder = spikeenv.encoders.PoissonEncoder(4)
    env = spikeenv.GymEnvironment("ALE/Breakout-v5", encoder, history_length=1)
    env.reset(seed=0)
    called = []
    sys.setprofile(
        lambda frame, event, _: event == "call" and called.append(frame.f_code.co_qualname)
    )
    try:
        env.step(1)
    finally:
        sys.setprofile(None)
    assert len(listed) > 5
    assert [name for name in called if name in listed] == listed
