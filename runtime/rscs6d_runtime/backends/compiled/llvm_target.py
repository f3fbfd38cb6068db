"""Access to LLVM, through llvmlite."""

import os
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from ...errors import BackendError
from ...installation import format_install_instruction
from .program import Target


@cache
def import_llvm() -> ModuleType:
    """Return `llvmlite.binding`, initialized for this processor.

    Raises:
        BackendError: The "compiled" extra is not installed, or the operating system is not supported.
    """
    if os.name != "posix":
        raise BackendError('The "compiled" backend requires Linux or macOS. Use the backend "cpu".')
    for library_name in ("llvmlite", "onnx"):
        if find_spec(library_name) is None:
            instruction = format_install_instruction(library_name, "compiled")
            raise BackendError(f'The "compiled" backend requires {library_name}. {instruction}')
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@cache
def get_host_target() -> Target:
    """Describe this processor."""
    llvm = import_llvm()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def create_target_machine(target: Target) -> Any:
    """Create an `llvmlite.binding.TargetMachine` whose code can be loaded at any address."""
    llvm_target = import_llvm().Target.from_triple(target.triple)
    return llvm_target.create_target_machine(cpu=target.cpu, features=target.features, jit=True)
