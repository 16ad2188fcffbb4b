// Copying between slots and the packed form that the dense buffer has in DRAM.

// Collects what a gather of the side's rows, from iteration `first` on, left in its slots.
NO_INLINE void pack(const Side& shared, uint32_t first, uint64_t* packed) {
    const Side side = shared;
    uint32_t slot = side.slots, base = first * side.delta;
    const auto copy = [&](const Entry entry) INLINE_LAMBDA {
        const uint32_t l1 = Reads::place(slot, (base + entry.index) * STRIDE, entry.length);
        for_each<UNROLL>(at<uint64_t>(l1), entry.length, [&](uint64_t value) INLINE_LAMBDA {
            *packed++ = value;
        });
        slot += entry.length * Reads::SLOT;
    };
    for (uint32_t row = 0; row < side.rows; row++, base += side.delta) {
        for_each<COALESCE ? 1 : UNROLL>(side.entries, side.entry_count, copy);
    }
}

// Fills the side's slots for a scatter to either alignment.
NO_INLINE void unpack(const Side& shared, const uint64_t* packed) {
    const Side side = shared;
    uint32_t slot = side.slots;
    const auto copy = [&](const Entry entry) INLINE_LAMBDA {
        uint64_t* even = at<uint64_t>(Writes::place(slot, 0, entry.length));
        uint64_t* odd = at<uint64_t>(Writes::place(slot, ELEMENT, entry.length));
        for_each<UNROLL>(packed, entry.length, [&](uint64_t value) INLINE_LAMBDA {
            *even++ = *odd++ = value;
        });
        packed += entry.length;
        slot += entry.length * Writes::SLOT;
    };
    for (uint32_t row = 0; row < side.rows; row++) {
        for_each<COALESCE ? 1 : UNROLL>(side.entries, side.entry_count, copy);
    }
}
