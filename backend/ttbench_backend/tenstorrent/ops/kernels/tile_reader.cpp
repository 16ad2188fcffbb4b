// Feeds this core's tiles to the copier.
#include "api/dataflow/dataflow_api.h"

void kernel_main() {
    constexpr uint32_t in = get_compile_time_arg_val(0);
    const uint32_t first = get_arg_val<uint32_t>(1), end = get_arg_val<uint32_t>(2);
    const uint32_t bytes = get_tile_size(in);
    const auto source = TensorAccessor(TensorAccessorArgs<1>(), get_arg_val<uint32_t>(0), bytes);

    for (uint32_t tile = first; tile < end; tile++) {
        cb_reserve_back(in, 1);
        noc_async_read(source.get_noc_addr(tile), get_write_ptr(in), bytes);
        noc_async_read_barrier();
        cb_push_back(in, 1);
    }
}
