// The running sum of one page of 32-bit integers, on one data-movement core.
// It also writes the cycles that it took, from before its read until after its write.

#include "api/dataflow/dataflow_api.h"

void kernel_main() {
    constexpr uint32_t count = get_compile_time_arg_val(0);
    constexpr uint32_t align = get_compile_time_arg_val(1);
    constexpr uint32_t bytes = count * sizeof(uint32_t);
    const InterleavedAddrGen<true> input{get_arg_val<uint32_t>(0), bytes};
    const InterleavedAddrGen<true> output{get_arg_val<uint32_t>(1), bytes};
    const InterleavedAddrGen<true> cycles{get_arg_val<uint32_t>(2), align};

    // A read from DRAM needs both of its addresses to agree modulo the alignment.
    const uint32_t scratch = (get_write_ptr(0) + align - 1) & ~(align - 1);
    auto* values = reinterpret_cast<volatile uint32_t*>(scratch);

    const uint32_t start = reg_read(RISCV_DEBUG_REG_WALL_CLOCK_L);
    noc_async_read(input.get_noc_addr(0), scratch, bytes);
    noc_async_read_barrier();
    uint32_t sum = 0;
    for (uint32_t i = 0; i < count; i++) {
        sum += values[i];
        values[i] = sum;
    }
    noc_async_write(scratch, output.get_noc_addr(0), bytes);
    noc_async_write_barrier();
    values[0] = reg_read(RISCV_DEBUG_REG_WALL_CLOCK_L) - start;

    noc_async_write(scratch, cycles.get_noc_addr(0), align);
    noc_async_write_barrier();
}
