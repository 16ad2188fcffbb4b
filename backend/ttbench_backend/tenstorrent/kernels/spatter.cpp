// Spatter's five kernels. Each data-movement RISC-V of each core runs this on tasks of its own.
// docs/kernels.md explains the design; spatter/program.py and spatter/plan.py are the host's side.

#include <algorithm>
#include <type_traits>

#include "api/dataflow/dataflow_api.h"

// The host pastes these in, so that ttnn's caches see a change to any of them.
#include "settings.h"
#include "memory.h"
#include "transfers.h"
#include "sweep.h"
#include "dense.h"
#include "relay.h"
#include "outer.h"

struct Sparse {
    Paging paging;
    Table pieces;
    uint32_t delta;
};

struct Arguments {
    Sparse source, destination;
    Paging outer;
    Table dense, tasks, reports;
    uint32_t wrap;
};

struct Piece {
    uint32_t entry_count;
    Range span;
};

// A piece of the pattern, for the iterations `first + round * wrap + row`.
struct Task {
    uint32_t piece, columns, first, rows, rounds, dense_page;
    Range owned;
    Piece read, write;
    Range inner;  // the span of the inner pattern's piece, in a multi kernel
};

struct Report {
    Range tasks;  // set by the host
    uint64_t started, ended;
    uint32_t moved;  // elements, modulo 2^32
};

// This RISC-V's L1. A whole number of alignments lies before each buffer.
struct Workspace {
    alignas(DRAM_ALIGNMENT) Report report;
    alignas(DRAM_ALIGNMENT) Task task;
    alignas(DRAM_ALIGNMENT) uint32_t spare;
    alignas(DRAM_ALIGNMENT) Entry read_entries[CAPACITY];
    alignas(DRAM_ALIGNMENT) Entry write_entries[CAPACITY];
    Tile tile;
};

class Worker {
public:
    Worker(const Arguments& arguments, Workspace& l1) : args(arguments), l1(l1), task(l1.task) {
        if constexpr (READS) {
            source_banks.find(args.source.paging);
        }
        if constexpr (WRITES) {
            destination_banks.find(args.destination.paging);
        }
        if constexpr (INDIRECT) {
            outer_banks.find(args.outer);
        }
    }

    // Returns the elements that it moved to their destination.
    FORCE_INLINE uint32_t run(uint32_t task_number) {
        args.tasks.load(task_number, &l1.task, sizeof(Task));
        const bool new_piece = task.piece != loaded_piece;
        loaded_piece = task.piece;
        if constexpr (READS && WRITES) {
            return relay(side<NotedReads>(new_piece, l1.tile.notes),
                         side<NotedWrites>(new_piece, l1.tile.notes));
        } else if constexpr (READS) {
            return gather(side<Reads>(new_piece, l1.tile.read_slots));
        } else {
            args.dense.load(task.dense_page, l1.tile.packed, tile_bytes());
            return scatter(side<Writes>(new_piece, l1.tile.write_slots));
        }
    }

private:
    const Arguments& args;
    Workspace& l1;
    const Task& task;
    Banks source_banks, destination_banks, outer_banks;
    uint32_t loaded_piece = UINT32_MAX;

    uint32_t tile_bytes() const { return task.rows * task.columns * ELEMENT; }

    template <class Way>
    FORCE_INLINE Side side(bool new_piece, const void* slots) {
        constexpr bool reading = std::is_base_of_v<Reads, Way>;
        const Sparse& sparse = reading ? args.source : args.destination;
        const Piece& piece = reading ? task.read : task.write;
        Entry* const entries = reading ? l1.read_entries : l1.write_entries;
        if (new_piece) {
            sparse.pieces.load(task.piece, entries, piece.entry_count * sizeof(Entry));
            if constexpr (INDIRECT) {
                const Array<ELEMENT> outer{args.outer, &outer_banks};
                const uint32_t scratch = address_of(l1.tile.read_slots);
                look_up(outer, task.inner, entries, piece.entry_count, scratch);
            }
        }
        return {
            .array = {sparse.paging, reading ? &source_banks : &destination_banks},
            .delta = sparse.delta,
            .entries = entries,
            .entry_count = piece.entry_count,
            .span = piece.span,
            .owned = task.owned,
            .slots = address_of(slots),
            .columns = task.columns,
            .rows = task.rows,
        };
    }

    template <class Way>
    uint32_t sweep_rounds(const Side& side, uint32_t rounds) {
        if (task.rows == args.wrap) {  // each round follows on from the one before
            return sweep<Way>(side, task.first, rounds * task.rows);
        }
        uint32_t moved = 0;
        for (uint32_t round = 0; round < rounds; round++) {
            moved += sweep<Way>(side, task.first + round * args.wrap, task.rows);
        }
        return moved;
    }

    FORCE_INLINE uint32_t gather(const Side& side) {
        const uint32_t last_round = task.first + (task.rounds - 1) * args.wrap;
        uint32_t moved = 0;
        if (task.rounds > 1) {
            moved = sweep_rounds<Reads>(side, task.rounds - 1);
            await_reads();  // replies come in any order, and an old one must not land last
        }
        moved += sweep<Reads>(side, last_round, task.rows);
        await_reads();
        await_departures();  // of the packed tile before this one
        pack(side, last_round, l1.tile.packed);
        await_stores(l1.spare);
        args.dense.store(task.dense_page, l1.tile.packed, tile_bytes());
        return moved;
    }

    FORCE_INLINE uint32_t scatter(const Side& side) {
        await_departures();  // from the slots of the tile before this one
        unpack(side, l1.tile.packed);
        await_stores(l1.spare);
        return sweep_rounds<Writes>(side, task.rounds);
    }

    // gs never wraps, so its task has one round.
    FORCE_INLINE uint32_t relay(const Side& from, const Side& to) {
        await_departures();  // from the slots of the tile before this one
        sweep<NotedReads>(from, task.first, task.rows);
        await_reads();
        if (COALESCE && std::min(from.entry_count, to.entry_count) < task.columns) {
            regroup(from, to, task.first, l1.tile);
        } else if (STRIDE == ELEMENT) {  // elements that have a block each are all alike
            realign(from, to, task.first, l1.tile);
        }
        await_stores(l1.spare);
        return sweep<NotedWrites>(to, task.first, task.rows);
    }
};

void kernel_main() {
    const uint64_t started = get_timestamp();
    const Arguments& args = *at<Arguments>(get_common_arg_addr(0));
    const uint32_t aligned = (get_write_ptr(0) + DRAM_ALIGNMENT - 1) & -DRAM_ALIGNMENT;
    Workspace& l1 = at<Workspace>(aligned)[RISC];
    const uint32_t core = get_absolute_logical_y() * GRID_WIDTH + get_absolute_logical_x();
    const uint32_t number = 2 * core + RISC;

    Report& report = l1.report;
    args.reports.load(number, &report, sizeof(Report));
    Worker worker(args, l1);
    uint32_t moved = 0;
    for (uint32_t task = report.tasks.first; task < report.tasks.end; task++) {
        moved += worker.run(task);
    }
    noc_async_write_barrier();

    report = {report.tasks, started, get_timestamp(), moved};
    await_stores(l1.spare);
    args.reports.store(number, &report, sizeof(Report));
    noc_async_write_barrier();
}
