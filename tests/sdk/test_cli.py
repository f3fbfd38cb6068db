import inspect
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from cyclopts import App

import rscs6d
from rscs6d.cli import COMMANDS, main
from rscs6d.commands._help import inherit_parameter_help

FUNCTION_COMMANDS = [name for name in COMMANDS if name != "calibrate"]


def import_command(name):
    return getattr(import_module(f"rscs6d.commands.{name}"), name)


def test_import_and_help_load_no_third_party_library():
    script = """
import sys, runpy, rscs6d
sys.argv[1:] = ["--help"]
try:
    runpy.run_module("rscs6d", run_name="__main__")
finally:
    assert not {"numpy", "cv2", "torch", "rich", "cyclopts"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert all(name in result.stdout for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_command_prints_help(name, capsys):
    assert main([name, "--help"]) == 0
    assert f"rscs6d {name}" in capsys.readouterr().out


@pytest.mark.parametrize("name", FUNCTION_COMMANDS)
def test_every_option_has_help_text(name):
    arguments = App(default_command=import_command(name)).assemble_argument_collection(parse_docstring=True)
    assert [argument.name for argument in arguments if not argument.children and not argument.parameter.help] == []


@pytest.mark.parametrize("name", FUNCTION_COMMANDS)
def test_command_defaults_equal_function_defaults(name):
    function_parameters = inspect.signature(
        getattr(
            rscs6d,
            {
                "finetune": "finetune_run",
                "inspect": "inspect_bundle",
                "onboard": "onboard_objects",
                "render": "render_dataset",
                "serve": "serve_cell",
            }.get(name, name),
        )
    ).parameters
    for parameter in inspect.signature(import_command(name)).parameters.values():
        if parameter.name in function_parameters and parameter.default not in (None, parameter.empty):
            assert parameter.default == function_parameters[parameter.name].default, parameter.name


def test_command_inherits_and_overrides_parameter_help():
    def estimate_poses(min_score, objects):
        """Estimate poses.

        Args:
            min_score: The threshold, which applies
                to all `objects`.
            objects: A list of ids.

        Returns:
            The poses.
        """

    @inherit_parameter_help(estimate_poses)
    def run_command(*, min_score: float = 0, objects: str = ""):  # noqa: D417
        """Run the command.

        Args:
            objects: Comma-separated ids.
        """

    arguments = App(default_command=run_command).assemble_argument_collection(parse_docstring=True)
    assert {argument.name: " ".join(argument.parameter.help.split()) for argument in arguments} == {
        "--min-score": "The threshold, which applies to all --objects.",
        "--objects": "Comma-separated ids.",
    }


def test_every_command_module_is_listed():
    commands_directory = Path(import_module("rscs6d.commands").__path__[0])
    assert {path.stem for path in commands_directory.glob("[a-z]*.py")} == set(COMMANDS)


def test_unknown_command_lists_valid_commands(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["trian"])
    assert "train" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_stderr"),
    [
        (rscs6d.InputError("[red]two\nlines"), 1, "error: [red]two lines\n"),
        (OSError(28, "No space left on device"), 1, "error: [Errno 28] No space left on device\n"),
        (KeyboardInterrupt(), 130, "Interrupted.\n"),
    ],
)
def test_error_is_one_line_on_stderr(monkeypatch, capsys, error, expected_status, expected_stderr):
    def raise_error(*_, **__):
        raise error

    import_command("validate")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", raise_error)
        assert main(["validate", __file__]) == expected_status
    assert capsys.readouterr() == ("", expected_stderr)
