// Stamps the clock before and after a kernel, for `stamps.py` to read. `stamped_root.py` defines the
// STAMPS_ macros, and includes this file inside the function that calls the kernel.
#if !defined(TTBENCH_OWN_KERNEL) && !defined(DISPATCH_KERNEL) && !defined(PROFILE_KERNEL)
#define STAMPS_INLINE inline __attribute__((always_inline))
struct TtbenchStamps {
    struct Time {
        uint32_t low, high;
    };
    struct Record {
        uint32_t program;
        uint32_t delay, wait;  // the least that the host asks it to wait, and what it did wait
        Time start, end;
    };
    struct Area {
        uint32_t armed;
        uint32_t counts[5];  // of each RISC-V's records
        Record records[STAMPS_PROGRAMS][5];
    };

    STAMPS_INLINE TtbenchStamps() {
        if (__builtin_expect(STAMPS_SIMULATED || armed(), 0)) {
            const auto mailboxes = reinterpret_cast<volatile mailboxes_t*>(MEM_MAILBOX_BASE);
            volatile Record& record = next();
            record.program =
                mailboxes->launch[mailboxes->launch_msg_rd_ptr].kernel_config.host_assigned_id;
            record.wait = 0;
            stamp(record.start);
            if (STAMPS_SIMULATED && armed()) {
                const uint32_t start = record.start.low;
                const uint32_t release = (start + record.delay) | (STAMPS_PERIOD - 1);
                record.wait = release - start;
                wait_until(release);
            }
        }
    }

    STAMPS_INLINE ~TtbenchStamps() {
        if (__builtin_expect(STAMPS_SIMULATED || armed(), 0)) {
            stamp(next().end);
            area().counts[STAMPS_RISC] = area().counts[STAMPS_RISC] + 1;
        }
    }

    static STAMPS_INLINE volatile Area& area() { return *reinterpret_cast<Area*>(STAMPS_ADDRESS); }

    static STAMPS_INLINE bool armed() { return area().armed == STAMPS_ARMED; }

    // It lies within the area, whatever the memory holds.
    static STAMPS_INLINE volatile Record& next() {
        return area().records[area().counts[STAMPS_RISC] % STAMPS_PROGRAMS][STAMPS_RISC];
    }

    // The five RISC-Vs share the latch of the high word, so a carry is found by reading again.
    static STAMPS_INLINE void stamp(volatile Time& time) {
        const auto clock = reinterpret_cast<volatile uint32_t*>(RISCV_DEBUG_REG_WALL_CLOCK_L);
        uint32_t low;
        do {
            time.low = low = *clock;
            time.high = *reinterpret_cast<volatile uint32_t*>(RISCV_DEBUG_REG_WALL_CLOCK_H);
        } while (*clock < low);
    }

    // A simulator runs one instruction a cycle. The loop ends 0 to 2 cycles late, and skipping as
    // many nops makes up for that.
    static STAMPS_INLINE void wait_until(uint32_t release) {
        uint32_t late, bit;
        asm volatile(
            "1: lw %0, 0(%2)\n sub %0, %0, %3\n bltz %0, 1b\n"
            "andi %1, %0, 1\n bnez %1, 2f\n nop\n"
            "2: andi %1, %0, 2\n bnez %1, 3f\n nop\n nop\n"
            "3:"
            : "=&r"(late), "=&r"(bit)
            : "r"(RISCV_DEBUG_REG_WALL_CLOCK_L), "r"(release)
            : "memory");
    }
} ttbench_stamps;
#endif
