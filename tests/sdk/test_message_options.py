"""Every `--option` that a message names exists on each command that can show the message.

A message that refers to one command, as in "`rscs6d train --resume`" or "train with --model", is checked against it.
"""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest
from cyclopts import App

from rscs6d.cli import COMMANDS
from tests.support.reference_graph import Definition, ReferenceGraph

ROOT = Path(__file__).parents[2]
OPTION_PATTERN = re.compile(r"(?<![\w-])--[a-z][a-z0-9]*(?:-[a-z0-9]+)*(?![\w-])")
"""Excludes options in camel case, such as those of trtexec."""
COMMAND_REFERENCE_PATTERN = re.compile(r"rscs6d (\w+(?: [a-z][a-z-]*)?)[^`.;]*$|\b([Tt]rain)(?: again)? with [^.;]*$")

OTHER_PROGRAMS_OPTIONS = {"--system-site-packages", "--onnx", "--shapes"}
"""Those of venv and trtexec."""
TOP_LEVEL_OPTIONS = {"--help", "--version"}

# `demo` and `linemod` call `train` with constant, valid arguments, which cannot trigger these functions' messages.
TRAIN_ARGUMENT_CHECKS = {
    "train",
    "_validate_object_source",
    "_validate_numeric_options",
    "ModelOptions._check_model_support",
    "load_reject_meshes",
    "require_same_model",
    "_select_unit_scale",
}
UNTRIGGERED_DEFINITIONS = {
    "inspect": {"_resolve_intrinsics"},  # It passes `build` intrinsics that it has already resolved.
    "linemod": TRAIN_ARGUMENT_CHECKS,
    # `demo` also has a constant device, budget and model, no pretrained weights, and a bundle with stored frames.
    "demo": {
        *TRAIN_ARGUMENT_CHECKS,
        "select_device",
        "Budget.from_options",
        "_format_larger_budget",
        "PaperModel.select_default_size",
        "_download_backbone",
        "load_pidnet_weights",
        "bench",
    },
}


def import_commands():
    """Return the function of each command and subcommand."""
    functions = {}
    for name in COMMANDS:
        command = getattr(import_module(f"rscs6d.commands.{name}"), name)
        if isinstance(command, App):
            subcommand_names = [key for key in command if not key.startswith("-")]
            functions |= {f"{name} {key}": command[key].default_command for key in subcommand_names}
        else:
            functions[name] = command
    return functions


def list_options(function):
    arguments = App(default_command=function).assemble_argument_collection()
    return TOP_LEVEL_OPTIONS | {name for argument in arguments for name in argument.names}


def find_option_references(nodes, command_names):
    """Yield each option in the string literals among `nodes`, with the command that its sentence names, or None."""
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            for match in OPTION_PATTERN.finditer(node.value):
                reference = COMMAND_REFERENCE_PATTERN.search(node.value[: match.start()])
                words = (reference[1] or reference[2]).lower() if reference else ""
                command_name = next((name for name in command_names if f"{words} ".startswith(f"{name} ")), None)
                if match[0] not in OTHER_PROGRAMS_OPTIONS:
                    yield match[0], command_name


def find_missing_options(graph, roots, command_name, options_by_command):
    """Describe each option that `roots` can name and that does not exist, with the chain of references to it."""
    referrers = graph.find_reachable(roots)
    faults = set()
    for definition in referrers:
        if definition.qualified_name in UNTRIGGERED_DEFINITIONS.get(command_name, ()):
            continue
        for option, named_command in find_option_references(graph.nodes[definition], options_by_command):
            if option not in options_by_command[named_command or command_name]:
                chain = [definition]
                while referrers[chain[-1]]:
                    chain.append(referrers[chain[-1]])
                faults.add(f"{option} in {definition}, via {' < '.join(entry.qualified_name for entry in chain[1:])}")
    return sorted(faults)


@pytest.fixture(scope="module")
def graph():
    return ReferenceGraph(path.parent for path in ROOT.glob("*/rscs6d*/__init__.py"))


@pytest.fixture(scope="module")
def command_functions():
    return import_commands()


@pytest.fixture(scope="module")
def options_by_command(command_functions):
    return {name: list_options(function) for name, function in command_functions.items()}


@pytest.mark.slow
def test_every_named_option_exists(graph, options_by_command):
    all_options = set().union(*options_by_command.values())
    faults = [
        f"{option} in {definition}"
        for definition, nodes in graph.nodes.items()
        for option, command_name in find_option_references(nodes, options_by_command)
        if option not in options_by_command.get(command_name, all_options)
    ]
    assert not faults, "\n".join(faults)


@pytest.mark.slow
@pytest.mark.parametrize("top_level_name", COMMANDS)
def test_command_has_every_option_that_its_messages_name(graph, command_functions, options_by_command, top_level_name):
    for command_name, function in command_functions.items():
        if command_name.split()[0] == top_level_name:
            roots = [Definition(function.__module__, function.__name__)]
            # The parser constructs the option groups, such as BoardFlags, that the parameters are annotated with.
            for argument in App(default_command=function).assemble_argument_collection():
                if isinstance(argument.hint, type):
                    roots.append(Definition(argument.hint.__module__, argument.hint.__name__))
            roots = [root for root in roots if root in graph.nodes]
            faults = find_missing_options(graph, roots, command_name, options_by_command)
            assert not faults, f"`rscs6d {command_name}` does not have:\n" + "\n".join(faults)


def test_missing_option_is_found_through_imports_and_methods(tmp_path):
    package_directory = tmp_path / "package"
    package_directory.mkdir()
    (package_directory / "command.py").write_text("from . import reader\ndef run(): reader.Reader().read_file()")
    (package_directory / "reader.py").write_text(
        "class Reader:\n"
        "    def read_file(self): print('Pass --units or --json, or use `rscs6d train --resume`.')\n"
        "    def write_file(self): print('Pass --force.')"
    )
    roots = [Definition("package.command", "run")]
    options_by_command = {"run": {"--json"}, "train": {"--resume"}}
    faults = find_missing_options(ReferenceGraph([package_directory]), roots, "run", options_by_command)
    assert faults == ["--units in package.reader.Reader.read_file, via Reader < run"]
