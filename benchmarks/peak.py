"""Prints the float32 operations a second of a loop of nothing but fused multiply-adds.

No matrix product can beat it, whereas a library's rate depends on which kernels it picks.
"""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from llvmlite import binding, ir

from benchmarks import machine

ITERATIONS = 10_000_000


def multiply_add_loop(lanes: int, chains: int) -> ir.Module:
    """Independent chains hide each instruction's latency. Storing the sums keeps them alive."""
    vector, integer = ir.VectorType(ir.FloatType(), lanes), ir.IntType(64)
    module = ir.Module()
    fused = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fma.v{lanes}f32")
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [vector.as_pointer()]), "spin")
    entry, loop, end = (function.append_basic_block() for _ in range(3))

    builder = ir.IRBuilder(entry)
    places = [builder.gep(function.args[0], [integer(index)]) for index in range(chains + 1)]
    factor, *starts = (builder.load(place, align=4) for place in places)
    builder.branch(loop)

    builder.position_at_end(loop)
    count, *sums = carried = [builder.phi(kind) for kind in [integer] + [vector] * chains]
    following = builder.add(count, integer(1))
    updates = [builder.call(fused, [factor, factor, value]) for value in sums]
    for value, *sources in zip(carried, [integer(0), *starts], [following, *updates], strict=True):
        value.add_incoming(sources[0], entry)
        value.add_incoming(sources[1], loop)
    builder.cbranch(builder.icmp_unsigned("<", following, integer(ITERATIONS)), loop, end)

    builder.position_at_end(end)
    for update, place in zip(updates, places[1:], strict=True):
        builder.store(update, place, align=4)
    builder.ret_void()
    return module


def main() -> None:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features()
    # As many chains as fit in the registers: AVX has 16, AVX-512 and NEON have 32.
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    chains = 12 if lanes == 8 else 24
    target = binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=features.flatten()
    )
    module = binding.parse_assembly(str(multiply_add_loop(lanes, chains)))
    engine = binding.create_mcjit_compiler(module, target)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))

    def spin_on(core: int) -> None:
        os.sched_setaffinity(0, [core])  # binds only this thread
        size = lanes * (chains + 1)
        spin((ctypes.c_float * size)(*[0.5] * size))

    cores, times = machine.cores(), []
    with ThreadPoolExecutor(len(cores)) as pool:
        for _ in range(12):
            start = perf_counter()
            list(pool.map(spin_on, cores))
            times.append(perf_counter() - start)
    print(2 * lanes * chains * ITERATIONS * len(cores) / min(times))


if __name__ == "__main__":
    main()
