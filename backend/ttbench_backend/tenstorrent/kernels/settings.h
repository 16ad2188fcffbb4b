// What is fixed when a program is built. All else arrives at run time, so programs are shared.

constexpr bool READS = get_compile_time_arg_val(0);     // the source is a sparse array
constexpr bool WRITES = get_compile_time_arg_val(1);    // the destination is a sparse array
constexpr bool INDIRECT = get_compile_time_arg_val(2);  // the pattern indexes an outer pattern
constexpr bool COALESCE = get_compile_time_arg_val(3);
constexpr bool ATOMIC = get_compile_time_arg_val(4);
constexpr uint32_t STRIDE = get_compile_time_arg_val(5);    // bytes between sparse elements
constexpr uint32_t CAPACITY = get_compile_time_arg_val(6);  // the most elements in a tile
constexpr uint32_t MAX_RUN = get_compile_time_arg_val(7);   // the most elements in a transfer
constexpr uint32_t GRID_WIDTH = get_compile_time_arg_val(8);
constexpr uint32_t RISC = get_compile_time_arg_val(9);  // which of the core's two this is

constexpr uint32_t ELEMENT = sizeof(uint64_t);

static_assert(MAX_RUN * ELEMENT <= NOC_MAX_BURST_SIZE, "a run must fit one packet");
static_assert(!COALESCE || STRIDE == ELEMENT, "only packed elements have neighbours");
static_assert(L1_ALIGNMENT == 2 * ELEMENT, "a write slot holds a value once for each alignment");

#define NO_INLINE __attribute__((noinline))
#define INLINE_LAMBDA __attribute__((always_inline))

// ttnn's watcher adds its checks to every call that reaches the NoC. Inlined into unrolled loops,
// they would overflow the 16 KiB of code that Wormhole's second data-movement RISC-V holds.
#ifdef WATCHER_ENABLED
#define NOC_CALL NO_INLINE
constexpr uint32_t UNROLL = 1;
#else
#define NOC_CALL FORCE_INLINE
constexpr uint32_t UNROLL = 8;
#endif
