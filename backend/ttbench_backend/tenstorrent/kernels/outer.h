// The multi kernels: replacing each index of the inner pattern by what the outer one holds there.
// There are two ways to fetch those, and both use `scratch`, which has a read slot for each entry.

// Loads the whole of a stretch of the outer pattern, which starts on an alignment.
FORCE_INLINE void look_up_in_stretch(
    const Array<ELEMENT> outer, Range stretch, Entry* entries, uint32_t count, uint32_t scratch) {
    const uint32_t origin = scratch - stretch.first * ELEMENT;
    Reads reads;
    for (uint32_t index = stretch.first, part; index < stretch.end; index += part) {
        part = std::min({stretch.end - index, outer.room(index), MAX_RUN});
        reads.transfer(outer.locate(index), origin + index * ELEMENT, part);
    }
    reads.finish();
    await_reads();
    for_each<COALESCE ? 1 : UNROLL>(entries, count, [&](Entry& entry) INLINE_LAMBDA {
        entry.index = *at<uint32_t>(origin + entry.index * ELEMENT);
    });
}

// A function apart that works on a copy, as the loops of sweep.h are, and for the same reason.
NO_INLINE void look_up_singly(
    const Array<ELEMENT>& shared, Entry* entries, uint32_t count, uint32_t scratch) {
    const Array<ELEMENT> outer = shared;
    Reads reads;
    for (uint32_t j = 0, slot = scratch; j < count; j++, slot += Reads::SLOT) {
        const uint32_t index = entries[j].index;
        reads.transfer(outer.locate(index), Reads::place(slot, index * ELEMENT, 1), 1);
    }
    reads.finish();
    await_reads();
    for (uint32_t j = 0, slot = scratch; j < count; j++, slot += Reads::SLOT) {
        entries[j].index = *at<uint32_t>(Reads::place(slot, entries[j].index * ELEMENT, 1));
    }
}

// `span` is that of the inner indices. Each single read reaches an aligned block of DRAM, so the
// stretch is loaded if it has fewer blocks than there are entries. It then fits their slots too.
FORCE_INLINE void look_up(
    const Array<ELEMENT> outer, Range span, Entry* entries, uint32_t count, uint32_t scratch) {
    constexpr uint32_t BLOCK = Reads::SLOT / ELEMENT;
    const Range stretch{span.first / BLOCK * BLOCK, span.end};
    if (stretch.end - stretch.first <= (count - 1) * BLOCK) {
        look_up_in_stretch(outer, stretch, entries, count, scratch);
    } else {
        look_up_singly(outer, entries, count, scratch);
    }
}
