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

template <uint32_t Unroll, class Item, class Visit>
FORCE_INLINE void for_each(Item* item, uint32_t count, Visit visit) {
    for (Item* end = item + count / Unroll * Unroll; item != end; item += Unroll) {
#pragma GCC unroll 8
        for (uint32_t j = 0; j < Unroll; j++) {
            visit(item[j]);
        }
    }
    for (Item* end = item + count % Unroll; item != end; item++) {
        visit(*item);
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

// Where a sweep has come to.
struct Cursor {
    uint32_t base;  // the iteration times the delta
    Ring ring;
};

// Each loop below does at least one iteration, and returns the elements that it moved. Each is a
// function apart, and works on copies, so that all it needs stays in registers: to the compiler, a
// store to the NoC might change anything in memory.

// For iterations whose entries may lie in any page.
template <class Way>
NO_INLINE uint32_t move_across_pages(const Side& side, Cursor& cursor, uint32_t iterations) {
    const Array<STRIDE> array = side.array;
    const Range owned = side.owned;
    uint32_t base = cursor.base, slot;
    Way way(side);
    const auto move = [&](const Entry entry) INLINE_LAMBDA {
        const uint32_t own_slot = slot, start = base + entry.index;
        slot += entry.length * Way::SLOT;
        uint32_t index = start, end = start + entry.length;
        if constexpr (Way::OWNED) {
            index = std::max(index, owned.first);
            end = std::min(end, owned.end);
            if (index >= end) {
                return;
            }
        }
        if constexpr (COALESCE) {
            const uint32_t l1 = way.place(own_slot, start * STRIDE, entry.length);
            for (uint32_t part; index < end; index += part) {
                part = std::min(end - index, array.room(index));
                way.transfer(array.locate(index), l1 + (index - start) * ELEMENT, part);
            }
        } else {
            const uint64_t dram = array.locate(start);
            way.transfer(dram, way.place(own_slot, dram, 1), 1);
        }
    };
    do {
        slot = cursor.ring.row;
        for_each<COALESCE ? 1 : UNROLL>(side.entries, side.entry_count, move);
        base += side.delta;
        cursor.ring.advance();
    } while (--iterations);
    return way.finish();
}

// The page that an iteration lies in, and the address in its bank that index 0 would have.
struct Window {
    uint64_t page;
    uint32_t origin;

    FORCE_INLINE Window(const Side& side, uint32_t base) :
        page(side.array.locate(base + side.span.first)),
        origin(static_cast<uint32_t>(page) - side.span.first * STRIDE) {}
};

// For iterations within one page.
template <class Way>
NO_INLINE uint32_t move_listed(const Side& side, Cursor& cursor, uint32_t iterations) {
    const Entry* const entries = side.entries;
    const uint32_t entry_count = side.entry_count, step = side.delta * STRIDE;
    Window window(side, cursor.base);
    Ring ring = cursor.ring;
    uint32_t slot;
    Way way(side);
    const auto move = [&](const Entry entry) INLINE_LAMBDA {
        const uint32_t dram = window.origin + entry.index * STRIDE;
        if constexpr (COALESCE) {
            way.aim(window.page, entry.length);
        }
        way.issue(dram, way.place(slot, dram, entry.length), entry.length);
        slot += entry.length * Way::SLOT;
    };
    way.aim(window.page, 1);
    do {
        slot = ring.row;
        for_each<COALESCE ? 1 : UNROLL>(entries, entry_count, move);
        window.origin += step;
        ring.advance();
    } while (--iterations);
    cursor.ring.row = ring.row;
    return way.finish();
}

// The commonest piece is eight indices, which coalescing often makes one run.
constexpr uint32_t HELD = COALESCE ? 1 : 8;

// For iterations within one page, of a piece that fits in registers.
template <class Way, bool OneRow>
NO_INLINE uint32_t move_held(const Side& side, Cursor& cursor, uint32_t iterations) {
    const uint32_t length = side.entries[0].length, step = side.delta * STRIDE;
    uint32_t offsets[HELD];
#pragma GCC unroll 8
    for (uint32_t j = 0; j < HELD; j++) {
        offsets[j] = side.entries[j].index * STRIDE;
    }
    Window window(side, cursor.base);
    Ring ring = cursor.ring;
    Way way(side);
    way.aim(window.page, length);
    do {
#pragma GCC unroll 8
        for (uint32_t j = 0; j < HELD; j++) {
            const uint32_t dram = window.origin + offsets[j];
            way.issue(dram, way.place(ring.row + j * Way::SLOT, dram, length), length);
        }
        window.origin += step;
        if constexpr (!OneRow) {
            ring.advance();
        }
    } while (--iterations);
    cursor.ring.row = ring.row;
    return way.finish();
}

// Consecutive iterations that each lie wholly in one page that may be written, or that do not.
struct Stretch {
    uint32_t iterations;
    bool in_page;
};

template <class Way>
FORCE_INLINE Stretch next_stretch(const Side& side, uint32_t base, uint32_t most) {
    const uint32_t lowest = base + side.span.first, width = side.span.end - side.span.first;
    uint32_t room = side.array.room(lowest);
    bool owned = true;
    if constexpr (Way::OWNED) {
        owned = lowest >= side.owned.first && lowest < side.owned.end;
        room = std::min(room, (owned ? side.owned.end : side.owned.first) - lowest);
    }
    const bool in_page = owned && width <= room;
    const uint32_t slack = room - (in_page ? width : 1);  // how far `lowest` may go on
    if (most == 1 || side.delta > slack) {
        return {1, in_page};
    }
    return {side.delta ? std::min(most, slack / side.delta + 1) : most, in_page};
}

// Issues consecutive iterations, the first from the first row of slots. Returns the elements moved.
template <class Way>
NO_INLINE uint32_t sweep(const Side& side, uint32_t first, uint32_t iterations) {
    const uint32_t row_bytes = side.columns * Way::SLOT;
    const Ring ring{side.slots, side.slots + side.rows * row_bytes, row_bytes, side.slots};
    Cursor cursor{first * side.delta, ring};
    if (side.span.end - side.span.first > side.array.paging.page_elements) {
        return move_across_pages<Way>(side, cursor, iterations);
    }
    uint32_t moved = 0;
    while (iterations) {
        const auto [done, in_page] = next_stretch<Way>(side, cursor.base, iterations);
        // Direct calls: Wolfpine crashes on the `auipc` that takes the address of a function.
        if (!in_page) {
            moved += move_across_pages<Way>(side, cursor, done);
        } else if (side.entry_count != HELD) {
            moved += move_listed<Way>(side, cursor, done);
        } else if (side.rows == 1) {
            moved += move_held<Way, true>(side, cursor, done);
        } else {
            moved += move_held<Way, false>(side, cursor, done);
        }
        cursor.base += done * side.delta;
        iterations -= done;
    }
    return moved;
}
