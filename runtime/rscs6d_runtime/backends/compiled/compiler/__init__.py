"""The translation of an ONNX graph with static shapes to LLVM IR. It runs in a child process.

The modules, in the order of the translation:

- `graph_lowering` walks the graph, and `*_operators` express each node as lazy `tensors`.
- `schedule` fuses them into kernels.
- `loop_plan` chooses each kernel's loops, and `kernel_emitter` writes them with `function_builder` and `vector_math`.
- `memory_plan` assigns the addresses, and `module_emitter` joins the kernels with `runtime.ll`.
- `driver` has LLVM generate the machine code.

A graph is untrusted. Only numbers from it reach the IR, every static access is checked against its buffer, and every
computed index is clamped.
"""
