// Spatter's kernels as one would first write them: one RISC-V, a call for each element, wrap 1.

#include "api/dataflow/dataflow_api.h"

constexpr bool READS = get_compile_time_arg_val(0), WRITES = get_compile_time_arg_val(1);
constexpr bool INDIRECT = get_compile_time_arg_val(2);
constexpr uint32_t PAGE = get_compile_time_arg_val(3), LENGTH_LIMIT = PAGE / 8 - 1;

struct Arguments {
    uint32_t source, destination, tables, read_delta, write_delta, length, count;
};

// The first four are the pages of `tables`.
struct Memory {
    uint64_t read_pattern[PAGE / 8], write_pattern[PAGE / 8], outer[PAGE / 8];
    uint64_t dense[LENGTH_LIMIT], cycles;
    uint8_t slots[];
};

uint64_t locate(uint32_t array, uint32_t offset) {
    return InterleavedAddrGen<true>{array, PAGE}.get_noc_addr(offset / PAGE, offset % PAGE);
}

void kernel_main() {
    const uint32_t started = reg_read(RISCV_DEBUG_REG_WALL_CLOCK_L);
    const Arguments args = *reinterpret_cast<Arguments*>(get_common_arg_addr(0));
    const uint32_t base = (get_write_ptr(0) + DRAM_ALIGNMENT - 1) & -DRAM_ALIGNMENT;
    volatile Memory& l1 = *reinterpret_cast<Memory*>(base);
    for (uint32_t page = 0; page < 4; page++) {
        noc_async_read(locate(args.tables, page * PAGE), base + page * PAGE, PAGE);
    }
    noc_async_read_barrier();

    const auto offset = [&](volatile uint64_t* pattern, uint32_t j, uint32_t shift) -> uint32_t {
        return 8 * ((INDIRECT ? l1.outer[pattern[j]] : pattern[j]) + shift);
    };
    const auto slot = [&](uint32_t j, uint32_t offset) {
        return reinterpret_cast<volatile uint64_t*>(
            l1.slots + j * DRAM_ALIGNMENT + offset % DRAM_ALIGNMENT);
    };
    for (uint32_t i = 0; i < args.count; i++) {
        if constexpr (READS) {
            for (uint32_t j = 0; j < args.length; j++) {
                const uint32_t from = offset(l1.read_pattern, j, i * args.read_delta);
                noc_async_read(locate(args.source, from), uint32_t(slot(j, from)), 8);
            }
            noc_async_read_barrier();
            for (uint32_t j = 0; j < args.length; j++) {
                l1.dense[j] = *slot(j, offset(l1.read_pattern, j, i * args.read_delta));
            }
        }
        if constexpr (WRITES) {
            for (uint32_t j = 0; j < args.length; j++) {
                const uint32_t to = offset(l1.write_pattern, j, i * args.write_delta);
                *slot(j, to) = l1.dense[j];
                noc_async_write(uint32_t(slot(j, to)), locate(args.destination, to), 8);
            }
            noc_async_write_barrier();
        }
    }
    l1.cycles = reg_read(RISCV_DEBUG_REG_WALL_CLOCK_L) - started;
    noc_async_write(uint32_t(l1.dense), locate(args.tables, 3 * PAGE), PAGE);
    noc_async_write_barrier();
}
