// The inner loops: a piece of a pattern, applied for a number of iterations.

struct Single {
    uint32_t index;
    static constexpr uint32_t length = 1;
};

struct Run {
    uint32_t index, length;
};

using Entry = std::conditional_t<COALESCE, Run, Single>;

struct Range {
    uint32_t first, end;
};

// One sparse side of a task.
struct Side {
    Array<STRIDE> array;
    uint32_t delta;
    const Entry* entries;
    uint32_t entry_count;
    Range span;   // of the piece's indices
    Range owned;  // the elements that this RISC-V alone may write
    uint32_t slots, columns, rows;
};

template <uint32_t Unroll, class Visit>
FORCE_INLINE void for_each(const Entry* entry, uint32_t count, Visit visit) {
    for (const Entry* end = entry + count / Unroll * Unroll; entry != end; entry += Unroll) {
#pragma GCC unroll 8
        for (uint32_t j = 0; j < Unroll; j++) {
            visit(entry[j]);
        }
    }
    for (const Entry* end = entry + count % Unroll; entry != end; entry++) {
        visit(*entry);
    }
}

// The rows of slots, which iterations take in turn.
struct Ring {
    uint32_t first, end, row_bytes, row;

    FORCE_INLINE void advance() {
        row += row_bytes;
        if (row == end) {
            row = first;
        }
    }
};

// How many iterations from `base` on lie wholly in one page that may be written, up to `most`.
template <class Way>
FORCE_INLINE uint32_t iterations_in_page(const Side& side, uint32_t base, uint32_t most) {
    const uint32_t lowest = base + side.span.first, width = side.span.end - side.span.first;
    uint32_t room = side.array.room(lowest);
    if constexpr (Way::OWNED) {
        if (lowest < side.owned.first || lowest >= side.owned.end) {
            return 0;
        }
        room = std::min(room, side.owned.end - lowest);
    }
    if (width > room) {
        return 0;
    }
    if (most == 1 || side.delta > room - width) {
        return 1;
    }
    return side.delta ? std::min(most, (room - width) / side.delta + 1) : most;
}

// One iteration whose entries may lie in any page.
template <class Way>
FORCE_INLINE void move_across_pages(Way& way, const Side& side, uint32_t base, uint32_t slot) {
    const auto move = [&](const Entry entry) __attribute__((always_inline)) {
        uint32_t index = base + entry.index, left = entry.length;
        uint32_t l1 = Way::place(slot, index * STRIDE, entry.length);
        slot += entry.length * Way::SLOT;
        if constexpr (Way::OWNED) {
            const uint32_t first = std::max(index, side.owned.first);
            const uint32_t end = std::min(index + left, side.owned.end);
            if (first >= end) {
                return;
            }
            l1 += (first - index) * ELEMENT;
            index = first;
            left = COALESCE ? end - first : 1;
        }
        do {
            const uint32_t part = COALESCE ? std::min(left, side.array.room(index)) : 1;
            way.transfer(side.array.locate(index), l1, part);
            index += part;
            l1 += part * ELEMENT;
            left -= part;
        } while (left);
    };
    for_each<COALESCE ? 1 : 4>(side.entries, side.entry_count, move);
}

// Iterations within one page, of a piece of any length. `origin` is where index 0 would be.
template <class Way>
FORCE_INLINE void move_listed(
    Way& way, const Side& side, uint64_t page, uint32_t origin, uint32_t iterations, Ring& ring) {
    way.aim(page, 1);
    do {
        uint32_t slot = ring.row;
        const auto move = [&](const Entry entry) __attribute__((always_inline)) {
            const uint32_t dram = origin + entry.index * STRIDE;
            if constexpr (COALESCE) {
                way.aim(page, entry.length);
            }
            way.issue(dram, Way::place(slot, dram, entry.length), entry.length);
            slot += entry.length * Way::SLOT;
        };
        for_each<COALESCE ? 1 : 8>(side.entries, side.entry_count, move);
        origin += side.delta * STRIDE;
        ring.advance();
    } while (--iterations);
}

// The commonest piece is eight indices, which coalescing often makes one run. It fits in registers.
constexpr uint32_t HELD = COALESCE ? 1 : 8;

template <bool OneRow, class Way>
FORCE_INLINE void move_held(
    Way& way, const Side& side, uint64_t page, uint32_t origin, uint32_t iterations, Ring& ring) {
    const uint32_t length = side.entries[0].length;
    uint32_t offsets[HELD];
#pragma GCC unroll 8
    for (uint32_t j = 0; j < HELD; j++) {
        offsets[j] = side.entries[j].index * STRIDE;
    }
    way.aim(page, length);
    do {
#pragma GCC unroll 8
        for (uint32_t j = 0; j < HELD; j++) {
            const uint32_t dram = origin + offsets[j];
            way.issue(dram, Way::place(ring.row + j * Way::SLOT, dram, length), length);
        }
        origin += side.delta * STRIDE;
        if constexpr (!OneRow) {
            ring.advance();
        }
    } while (--iterations);
}

template <class Way>
FORCE_INLINE void move_in_page(
    Way& way, const Side& side, uint32_t base, uint32_t iterations, Ring& ring) {
    const uint64_t page = side.array.locate(base + side.span.first);
    const uint32_t origin = static_cast<uint32_t>(page) - side.span.first * STRIDE;
    if (side.entry_count != HELD) {
        move_listed(way, side, page, origin, iterations, ring);
    } else if (side.rows == 1) {
        move_held<true>(way, side, page, origin, iterations, ring);
    } else {
        move_held<false>(way, side, page, origin, iterations, ring);
    }
}

// Issues consecutive iterations, the first from the first row of slots. Returns the elements moved.
template <class Way>
__attribute__((noinline)) uint32_t sweep(const Side& shared, uint32_t first, uint32_t iterations) {
    const Side side = shared;  // a copy, which stores to the NoC's registers cannot seem to change
    const uint32_t row_bytes = side.columns * Way::SLOT;
    Ring ring{side.slots, side.slots + side.rows * row_bytes, row_bytes, side.slots};
    Way way;
    for (uint32_t base = first * side.delta; iterations;) {
        uint32_t done = iterations_in_page<Way>(side, base, iterations);
        if (done) {
            move_in_page(way, side, base, done, ring);
        } else {
            move_across_pages(way, side, base, ring.row);
            ring.advance();
            done = 1;
        }
        base += done * side.delta;
        iterations -= done;
    }
    return way.finish();
}
