"""The documentation matches the code: examples run, commands parse, links resolve, and generated pages are current."""

import json
import re
import shlex
import shutil
import subprocess
import time
import zipfile
from dataclasses import replace
from importlib import import_module
from importlib.metadata import metadata
from pathlib import Path
from typing import NamedTuple

import generate_reference
import numpy as np
import pytest
from cyclopts import App

import rscs6d
from rscs6d.cli import main
from rscs6d_runtime.bundle import tensor_names
from rscs6d_runtime.bundle.archive import read_bundle
from rscs6d_scenes.meshes.demo_mesh import create_demo_mesh

ROOT = Path(__file__).parents[2]
DOCS_DIRECTORY = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"(?s)```(\w*)\n(.*?)```")
SHELL_LANGUAGES = ("sh", "")
PAGES_WITH_DEDICATED_EXAMPLE_TESTS = ("color.md", "graphs.md")


class CodeBlock(NamedTuple):
    page_name: str
    language: str
    code: str


def read_page(name):
    return (DOCS_DIRECTORY / name).read_text(encoding="utf-8")


CODE_BLOCKS = [
    CodeBlock(page.name, *match)
    for page in PAGES
    for match in CODE_BLOCK_PATTERN.findall(page.read_text(encoding="utf-8"))
]
SHELL_BLOCKS = [block for block in CODE_BLOCKS if block.language in SHELL_LANGUAGES]
PYTHON_BLOCKS = [block for block in CODE_BLOCKS if block.language == "python"]


def find_shell_commands(prefix_pattern):
    """Return the rest of each shell line that starts with `prefix_pattern`."""
    shell_text = "".join(block.code for block in SHELL_BLOCKS).replace("\\\n", "")
    return sorted(set(re.findall(rf"(?m)^{prefix_pattern}(.*)", shell_text)))


def split_arguments(line):
    """Split a command line, including the optional arguments in square brackets."""
    return shlex.split(re.sub(r"[][]", "", line), comments=True)


def get_page_name(block):
    return block.page_name


class FakeCamera:
    """A RealSenseCamera that has one frame."""

    def __init__(self, frame, T_base_camera=None):
        self.frame = replace(frame, T_base_camera=T_base_camera)

    def __enter__(self):
        return [self.frame]

    def __exit__(self, *exception_info):
        pass

    def read(self, after):
        return self.frame


class FakeRobot:
    def move_to_view(self):
        pass


@pytest.fixture
def example_directory(trained_bundle, tmp_path, monkeypatch):
    """The working directory, with the files that the examples open."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")  # The host in graphs.md imports onnxruntime itself.
    shutil.copy(trained_bundle, "part.rscs6d")
    shutil.copy(ROOT / "tests/fixtures/v1/hand_eye.json", "hand_eye.json")
    shutil.copy(ROOT / "tests/fixtures/v1/eye_in_hand.json", "mount.json")
    shutil.copy(ROOT / "samples/suction_tool.toml", "tool.toml")
    create_demo_mesh().as_trimesh().apply_scale(1000).export("part.stl")
    return tmp_path


def run_page_example(page_name, **variables):
    """Run the only Python block of a page, and return its global variables."""
    [block] = [block for block in PYTHON_BLOCKS if block.page_name == page_name]
    exec(block.code, variables)
    return variables


@pytest.mark.parametrize("block", SHELL_BLOCKS, ids=get_page_name)
def test_shell_block_has_valid_syntax(block):
    subprocess.run(["sh", "-n"], input=block.code, text=True, check=True)


@pytest.mark.parametrize("line", find_shell_commands(r"(?:torchrun .* -m )?rscs6d "))
def test_rscs6d_command_parses(line, monkeypatch):
    parsed_functions = []

    def parse_arguments(app, arguments):
        parsed_functions.append(app.parse_args(arguments, exit_on_error=False)[0])

    monkeypatch.setattr(App, "__call__", parse_arguments)
    arguments = split_arguments(line)
    assert main(arguments) == 0
    assert [function.__module__ for function in parsed_functions] == [f"rscs6d.commands.{arguments[0]}"]


@pytest.mark.parametrize("line", find_shell_commands("python benchmarks/"))
def test_benchmark_command_parses(line):
    script_name, *arguments = split_arguments(line)
    script = import_module(Path(script_name).stem)
    app = script.app if hasattr(script, "app") else App(default_command=script.main)
    function, _, _ = app.parse_args(arguments, exit_on_error=False)
    assert function.__module__ == script.__name__


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_make_targets_extras_and_source_paths_exist(page):
    text = page.read_text(encoding="utf-8")
    make_targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"))
    assert set(re.findall(r"(?m)(?:^|`)make ([\w-]+)(?=`| +#| [A-Z]+=|$)", text)) <= set(make_targets)

    extras = {extra for extra_list in re.findall(r'"\.\[([\w,]+)\]"', text) for extra in extra_list.split(",")}
    assert extras <= set(metadata("rscs6d").get_all("Provides-Extra"))

    for path in re.findall(r"`(\w+/[\w/]+\.py)`", text):
        assert (ROOT / path).is_file() or (ROOT / "models/rscs6d_models" / path).is_file(), path


@pytest.mark.slow
@pytest.mark.usefixtures("example_directory")
@pytest.mark.parametrize(
    "block",
    [block for block in PYTHON_BLOCKS if block.page_name not in PAGES_WITH_DEDICATED_EXAMPLE_TESTS],
    ids=get_page_name,
)
def test_python_example_runs(block, trained_bundle, monkeypatch):
    frame = read_bundle(trained_bundle).reference_frames[0]
    monkeypatch.setitem(vars(rscs6d), "RealSenseCamera", lambda **options: FakeCamera(frame, **options))
    variables = {
        "frame": frame,
        "rgb": frame.rgb,
        "depth": frame.depth,
        "camera": FakeCamera(frame),
        "robot": FakeRobot(),
        "time": time,
        "T_base_hand": np.eye(4),
    }
    exec(block.code, variables)


@pytest.mark.slow
@pytest.mark.usefixtures("example_directory")
def test_color_example_returns_unverified_poses(deep6dpose_bundle):
    shutil.copy(deep6dpose_bundle, "color.rscs6d")
    poses = [
        pose
        for frame in read_bundle(deep6dpose_bundle).reference_frames
        for pose in run_page_example("color.md", rgb=frame.rgb, intrinsics=frame.intrinsics)["poses"]
    ]
    assert poses
    assert not any(pose.verified for pose in poses)


@pytest.mark.usefixtures("example_directory")
def test_minimal_host_example_reproduces_a_reference_pose(trained_bundle):
    T_camera_object = run_page_example("graphs.md")["T_camera_object"]
    expected_poses = read_bundle(trained_bundle).manifest.reference_cases[0].poses
    errors = [np.abs(T_camera_object.ravel() - pose.T_camera_object).max() for pose in expected_poses]
    assert min(errors) < 0.01


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    text = CODE_BLOCK_PATTERN.sub("", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", CODE_BLOCK_PATTERN.sub("", target.read_text(encoding="utf-8")))
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchors.count(anchor) == 1, f"{path}#{anchor}"


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in DOCS_DIRECTORY.glob("*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.slow
@pytest.mark.parametrize("terminal_width", ["40", "200"])
def test_generated_pages_are_current(terminal_width, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", terminal_width)
    monkeypatch.chdir(tmp_path)
    for name, text in generate_reference.generate_pages().items():
        assert str(ROOT) not in text
        assert text == read_page(name), f"docs/{name} is out of date. Run: make docs"


def test_every_stage_tensor_and_dimension_name_is_documented():
    stored_names = {value for name, value in vars(tensor_names).items() if name.isupper() and isinstance(value, str)}
    documented_names = set(re.findall(r"`(\w+)`", CODE_BLOCK_PATTERN.sub("", read_page("graphs.md"))))
    assert tensor_names.POSE_LOGITS in stored_names
    assert stored_names - documented_names == set()


def test_every_manifest_key_is_documented(trained_bundle):
    with zipfile.ZipFile(trained_bundle) as archive:
        manifest = json.loads(archive.read("manifest.json"))
    keys = {*manifest, *manifest["objects"][0], *manifest["settings"], *manifest["checks"][0], *manifest["tolerances"]}
    assert keys - set(re.findall(r"`(\w+)`", read_page("formats.md"))) == set()


def test_every_rejection_reason_has_a_meaning_and_an_action():
    documented_reasons = re.findall(r"(?m)^\| `(\w+)` \| \S[^|]+ \| \S[^|]+ \|$", read_page("rejections.md"))
    assert documented_reasons == [reason.value for reason in rscs6d.RejectionReason]
