// gs: writing each value from the very place in L1 where its read left it.
//
// That place depends on the read's alignment, so the read notes it for the write. Between the two,
// only the values that a write cannot take as they lie are copied, and their notes corrected.

// Both ways sweep over the tile's notes, as the other kernels do over its slots.
constexpr uint32_t NOTE = sizeof(Tile::notes[0]);

struct NotedReads : Reads {
    static constexpr uint32_t SLOT = NOTE;
    static constexpr uint32_t SCALE = Reads::SLOT / NOTE;

    uint32_t origin;  // the read slot that a note at address 0 would have

    FORCE_INLINE explicit NotedReads(const Side& side) :
        origin(address_of(at<Tile>(side.slots)->read_slots) - side.slots * SCALE) {}

    FORCE_INLINE uint32_t place(uint32_t note, uint32_t dram, uint32_t elements) const {
        return *at<uint32_t>(note) = Reads::place(origin + note * SCALE, dram, elements);
    }
};

struct NotedWrites : Writes {
    static constexpr uint32_t SLOT = NOTE;

    using Writes::Writes;

    FORCE_INLINE static uint32_t place(uint32_t note, uint32_t /* dram */, uint32_t /* count */) {
        return *at<uint32_t>(note);
    }
};

// Whether two elements lie in different halves of the 16 bytes to which writes are aligned.
FORCE_INLINE bool unlike(uint32_t index, uint32_t other) {
    return (index ^ other) * STRIDE / ELEMENT % 2;
}

// Moves a single value to the other half of its 16 bytes, which is within its slot.
FORCE_INLINE void flip(uint32_t& note) {
    const uint32_t landed = note;
    note = landed ^ ELEMENT;
    *at<uint64_t>(landed ^ ELEMENT) = *at<uint64_t>(landed);
}

// For pieces with no runs. A column's read and write are unlike in every row or in none, or, if the
// deltas are unlike, in every other row. So the first row or two tell which values to move.
NO_INLINE void realign(const Side& from, const Side& to, uint32_t first, Tile& tile) {
    const uint32_t period = unlike(from.delta, to.delta) ? 2 : 1, columns = from.columns;
    const uint32_t* const end = tile.notes + from.rows * columns;
    for (uint32_t row = 0; row < std::min(period, from.rows); row++) {
        const bool bases_unlike = unlike((first + row) * from.delta, (first + row) * to.delta);
        const Entry* write = to.entries;
        uint32_t* top = tile.notes + row * columns;
        for_each<UNROLL>(from.entries, columns, [&](const Entry read) INLINE_LAMBDA {
            if (unlike(read.index, write->index) != bases_unlike) {
                uint32_t* note = top;
                do {
                    flip(*note);
                } while ((note += period * columns) < end);
            }
            write++;
            top++;
        });
    }
}

// One side's run, as it stands in the tile's first row.
struct PlacedRun {
    uint32_t index, column, length, delta;

    FORCE_INLINE uint32_t end() const { return column + length; }
};

// Hands the columns that a read and a write share from one to the other, in every row.
FORCE_INLINE void hand_over(
    const PlacedRun read, const PlacedRun write, uint32_t columns, uint32_t rows, Tile& tile) {
    const uint32_t column = std::max(read.column, write.column);
    const uint32_t length = std::min(read.end(), write.end()) - column;
    const bool whole = length == write.length;
    if (whole && column == read.column && !unlike(read.index, write.index) &&
        !unlike(read.delta, write.delta)) {
        return;  // the read's notes are right
    }
    uint32_t source = read.index * ELEMENT, destination = write.index * ELEMENT;
    uint32_t* note = tile.notes + write.column;
    if (read.length == 1 && write.length == 1) {
        for (; rows; rows--, note += columns, destination += write.delta * ELEMENT) {
            if ((*note ^ destination) & ELEMENT) {
                flip(*note);
            }
        }
        return;
    }
    uint32_t read_slot = address_of(tile.read_slots + read.column * Reads::SLOT);
    uint32_t write_slot = address_of(tile.write_slots + write.column * Writes::SLOT);
    do {
        const uint64_t* values =
            at<uint64_t>(Reads::place(read_slot, source, read.length)) + (column - read.column);
        if (whole && !((address_of(values) ^ destination) & ELEMENT)) {
            *note = address_of(values);
        } else {
            *note = Writes::place(write_slot, destination, write.length);
            uint64_t* copy = at<uint64_t>(*note) + (column - write.column);
            for_each<UNROLL>(values, length, [&](uint64_t value) INLINE_LAMBDA {
                *copy++ = value;
            });
        }
        read_slot += columns * Reads::SLOT;
        write_slot += columns * Writes::SLOT;
        source += read.delta * ELEMENT;
        destination += write.delta * ELEMENT;
        note += columns;
    } while (--rows);
}

// For pieces with runs, which may begin and end at different columns. A write that is unlike its
// read, or that takes from several reads, is put together in its write slot.
NO_INLINE void regroup(const Side& from, const Side& to, uint32_t first, Tile& tile) {
    const auto place = [first](const Side& side, const Entry run, uint32_t column) INLINE_LAMBDA {
        return PlacedRun{first * side.delta + run.index, column, run.length, side.delta};
    };
    const Entry *reads = from.entries, *writes = to.entries;
    const uint32_t columns = from.columns, rows = from.rows;
    PlacedRun read{}, write{};
    for (uint32_t column = 0; column < columns; column = std::min(read.end(), write.end())) {
        if (column == read.end()) {
            read = place(from, *reads++, column);
        }
        if (column == write.end()) {
            write = place(to, *writes++, column);
        }
        hand_over(read, write, columns, rows, tile);
    }
}
