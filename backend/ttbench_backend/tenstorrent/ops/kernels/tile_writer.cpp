// Writes this core's tiles out, then the cycles from its start to its last write.
#include "api/dataflow/dataflow_api.h"

void kernel_main() {
    const uint32_t start = reg_read(RISCV_DEBUG_REG_WALL_CLOCK_L);
    constexpr uint32_t out = get_compile_time_arg_val(0), clock = get_compile_time_arg_val(1);
    constexpr uint32_t clock_page = get_compile_time_arg_val(2);
    const uint32_t first = get_arg_val<uint32_t>(1), end = get_arg_val<uint32_t>(2);
    const uint32_t bytes = get_tile_size(out);
    const auto output = TensorAccessor(TensorAccessorArgs<3>(), get_arg_val<uint32_t>(0), bytes);

    for (uint32_t tile = first; tile < end; tile++) {
        cb_wait_front(out, 1);
        noc_async_write(get_read_ptr(out), output.get_noc_addr(tile), bytes);
        noc_async_writes_flushed();
        cb_pop_front(out, 1);
    }
    noc_async_write_barrier();

    const uint32_t count = get_write_ptr(clock);
    uint32_t elapsed = reg_read(RISCV_DEBUG_REG_WALL_CLOCK_L) - start;
    // A command to the NoC can overtake a store to L1, unless the store is first read back.
    asm volatile("sw %0, 0(%1)\n lw %0, 0(%1)\n addi %0, %0, 0"
                 : "+&r"(elapsed)
                 : "r"(count)
                 : "memory");
    const InterleavedAddrGen<true> cycles{get_arg_val<uint32_t>(3), clock_page};
    noc_async_write(count, cycles.get_noc_addr(get_arg_val<uint32_t>(4)), clock_page);
    noc_async_write_barrier();
}
