// Moving elements between DRAM and slots in L1, one way or the other.
//
// Both ways offer `transfer`, which reaches any address, and the cheaper pair of `aim` at a page
// and then `issue` within it. Both count the elements that they really move.

#ifdef ARCH_BLACKHOLE
constexpr bool MAY_SKIP_POLL = true;  // for the one transfer after a `set_state`, which polled
#else
constexpr bool MAY_SKIP_POLL = false;
#endif

FORCE_INLINE uint32_t packet_bytes(uint32_t elements) {
    if (elements > MAX_RUN) {
        __builtin_unreachable();
    }
    return elements * ELEMENT;
}

struct Side;

struct Reads {
    static constexpr bool OWNED = false;

    // A read's two addresses must agree modulo the DRAM alignment, so a slot has room for any.
    static constexpr uint32_t SLOT = DRAM_ALIGNMENT;

    uint32_t moved = 0, issued = 0;

    Reads() = default;
    FORCE_INLINE explicit Reads(const Side&) {}

    FORCE_INLINE static uint32_t place(uint32_t slot, uint32_t dram, uint32_t /* elements */) {
        return slot + dram % DRAM_ALIGNMENT;
    }

    NOC_CALL void aim(uint64_t page, uint32_t elements) {
        noc_async_read_one_packet_set_state(page, packet_bytes(elements));
    }

    NOC_CALL void issue(uint32_t dram, uint32_t l1, uint32_t elements) {
        noc_async_read_one_packet_with_state<false>(dram, l1);
        count(elements);
    }

    NOC_CALL void transfer(uint64_t dram, uint32_t l1, uint32_t elements) {
        noc_async_read_set_state(dram);
        noc_async_read_with_state<false, MAY_SKIP_POLL>(dram, l1, packet_bytes(elements));
        count(elements);
    }

    // Must come before any barrier, which waits for as many replies as it is told of here.
    FORCE_INLINE uint32_t finish() {
        noc_async_read_inc_num_issued(issued);
        return moved;
    }

    FORCE_INLINE void count(uint32_t elements) {
        issued += 1;
        moved += elements;
    }
};

struct Writes {
    static constexpr bool OWNED = ATOMIC;

    // A write's two addresses must agree modulo 16, so a run is held twice: first for an even
    // index, then, an odd number of elements on, for an odd one.
    static constexpr uint32_t SLOT = (COALESCE ? 2 : 1) * L1_ALIGNMENT;

    uint32_t moved = 0;

    FORCE_INLINE explicit Writes(const Side&) {}

    FORCE_INLINE static uint32_t place(uint32_t slot, uint32_t dram, uint32_t elements) {
        return slot + (dram & ELEMENT) * (elements | 1);
    }

    NOC_CALL void aim(uint64_t page, uint32_t elements) {
        noc_async_write_one_packet_set_state(page, packet_bytes(elements));
    }

    NOC_CALL void issue(uint32_t dram, uint32_t l1, uint32_t elements) {
        noc_async_write_one_packet_with_state(l1, dram);
        moved += elements;
    }

    NOC_CALL void transfer(uint64_t dram, uint32_t l1, uint32_t elements) {
        noc_async_write_one_packet(l1, dram, packet_bytes(elements));
        moved += elements;
    }

    FORCE_INLINE uint32_t finish() { return moved; }
};

// The L1 that a tile passes through. Each array is in the order of its rows, and then its columns.
struct alignas(DRAM_ALIGNMENT) Tile {
    union {
        uint64_t packed[CAPACITY];  // as the dense buffer is in DRAM
        uint32_t notes[CAPACITY];   // for gs, which has none: the address of each value in L1
    };
    alignas(DRAM_ALIGNMENT) uint8_t read_slots[CAPACITY * Reads::SLOT];
    alignas(DRAM_ALIGNMENT) uint8_t write_slots[CAPACITY * Writes::SLOT];
};
