// Copying between slots and the packed form that the dense buffer has in DRAM.

// Collects what a gather of the side's rows, from iteration `first` on, left in its slots.
__attribute__((noinline)) void pack(const Side& shared, uint32_t first, uint64_t* packed) {
    const Side side = shared;
    uint32_t slot = side.slots, base = first * side.delta;
    const auto copy = [&](const Entry entry) __attribute__((always_inline)) {
        const uint32_t dram = (base + entry.index) * STRIDE;
        const uint64_t* values = at<uint64_t>(Reads::place(slot, dram, entry.length));
        uint32_t k = 0;
        do {
            *packed++ = values[k];
        } while (++k < entry.length);
        slot += entry.length * Reads::SLOT;
    };
    for (uint32_t row = 0; row < side.rows; row++, base += side.delta) {
        for_each<COALESCE ? 1 : 8>(side.entries, side.entry_count, copy);
    }
}

// Fills the side's slots for a scatter to either alignment.
__attribute__((noinline)) void unpack(const Side& shared, const uint64_t* packed) {
    const Side side = shared;
    uint32_t slot = side.slots;
    const auto copy = [&](const Entry entry) __attribute__((always_inline)) {
        uint64_t* even = at<uint64_t>(Writes::place(slot, 0, entry.length));
        uint64_t* odd = at<uint64_t>(Writes::place(slot, ELEMENT, entry.length));
        uint32_t k = 0;
        do {
            even[k] = odd[k] = *packed++;
        } while (++k < entry.length);
        slot += entry.length * Writes::SLOT;
    };
    for (uint32_t row = 0; row < side.rows; row++) {
        for_each<COALESCE ? 1 : 8>(side.entries, side.entry_count, copy);
    }
}
